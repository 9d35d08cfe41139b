//! Recognizes paths and calls in the arguments of a macro, which the grammar leaves as tokens. Runs on the thread that
//! parsed the file.

use crate::analysis::collect::{Collector, QualifiedName};
use crate::analysis::facts::{Access, Role, expression};
use crate::analysis::syntax::Node;

const MAX_PATH_BYTES: usize = 200;

pub fn visit_token_tree<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    if node.parent_if(&["attribute"]).is_some() {
        return;
    }
    // The path that ends at the previous token, and an expression for its value.
    let mut previous: Option<(QualifiedName<'t>, Option<String>)> = None;
    for token in node.children() {
        let preceding = previous.take();
        let is_keyword = matches!(token.text(), "in" | "else" | "move" | "ref" | "dyn");
        if is_keyword || !(token.class().is_identifier || token.class().is_path_keyword) {
            continue;
        }
        let (before, after) = (token.text_before().trim_end(), token.text_after());
        if before.ends_with(" fn") || before.ends_with("\nfn") {
            collector.mark(token, Role::Definition, Access::Bare);
            continue;
        }
        let separator =
            ["::", "."].into_iter().find(|&separator| before.ends_with(separator) && !before.ends_with(".."));
        let qualifier = preceding.filter(|(path, _)| path.root.is_some() && path.text.len() < MAX_PATH_BYTES);
        let (path, receiver) = match (separator, qualifier) {
            (Some(separator), Some((path, value))) if path.name.byte_range().end + separator.len() == before.len() => {
                let receiver = if separator == "::" { Some(format!("{}::", path.text)) } else { value };
                (path.join(separator, token), receiver)
            }
            (Some(_), _) => (QualifiedName::for_expression_member(token), None),
            (None, _) if let Some(path) = QualifiedName::parse(token) => (path, None),
            (None, _) => continue,
        };
        if after.starts_with('(') && token.class().is_identifier {
            collector.add_call_path(path);
        } else if ["!(", "![", "!{"].iter().any(|start| after.starts_with(start)) {
            collector.add_call_path(path.into_macro());
        } else if separator.is_some() {
            previous = Some((path, receiver.clone().map(|receiver| expression::append(receiver, token.text()))));
        } else {
            // `name:` may be a field in a struct expression.
            if after.starts_with(':') && !after.starts_with("::") {
                collector.mark(token, Role::Read, Access::Key);
            }
            previous = Some((path, collector.infer_value(token)));
        }
        if let Some(separator) = separator {
            collector.mark_member(token, if separator == "." { Access::OnValue } else { Access::Member }, receiver);
        }
    }
}
