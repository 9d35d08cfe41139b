//! Records the names in code that has no syntax tree: macro bodies, and the ranges that preprocessing blanked. Runs on
//! the thread that parsed the file.

use foldhash::HashSet;

use crate::analysis::collect::Collector;
use crate::analysis::syntax::Node;

pub fn visit_macro_body<'t>(collector: &mut Collector<'t>, body: Node<'t>) {
    let Some(definition) = body.parent_if(&["preproc_def", "preproc_function_def"]) else { return };
    let parameters = definition.field("parameters").into_iter().flat_map(Node::children).map(Node::text).collect();
    collector.add_token_usages(body, body.byte_range(), &parameters);
}

pub fn visit_blanked_ranges<'t>(collector: &mut Collector<'t>, root: Node<'t>) {
    for range in std::mem::take(&mut collector.blanked_ranges) {
        collector.add_token_usages(root, range, &HashSet::default());
    }
}
