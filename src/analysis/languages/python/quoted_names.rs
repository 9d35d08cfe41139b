//! Finds the names in strings that Python treats as code. Runs on the thread that parsed the file.

use super::types::{SELF, get_last_name, has_last_name};
use crate::analysis::collect::Collector;
use crate::analysis::facts::{Access, Role, expression};
use crate::analysis::syntax::Node;

/// Records the names in a quoted annotation and in an element of `__all__` or `__slots__`.
pub fn visit_string_content<'t>(collector: &mut Collector<'t>, node: Node<'t>) {
    const MAX_BYTES: usize = 1000;
    let text = node.text();
    let assignment = node.parent().and_then(|string| string.parent()?.parent_if(&["assignment"]));
    if assignment.and_then(|assignment| assignment.field("left")).is_some_and(|target| target.text() == "__slots__") {
        return collector.add_member_usage_at(
            node,
            node.byte_range().start,
            text,
            Role::Read,
            Access::Member,
            Some(SELF.into()),
        );
    }
    if text.len() > MAX_BYTES || !node.parent().is_some_and(contains_code) {
        return;
    }
    let mut offset = node.byte_range().start;
    for path in text.split_inclusive(|character: char| !character.is_alphanumeric() && !matches!(character, '_' | '.'))
    {
        let mut receiver: Option<String> = None;
        for name in path.trim_end_matches(|character: char| !character.is_alphanumeric() && character != '_').split('.')
        {
            if name.is_empty() {
                break;
            }
            let access = if receiver.is_some() { Access::Member } else { Access::Bare };
            collector.add_member_usage_at(node, offset, name, Role::Read, access, receiver.clone());
            receiver = Some(receiver.map_or_else(|| name.to_owned(), |receiver| expression::append(receiver, name)));
        }
        offset += path.len();
    }
}

/// Whether the node `string` is part of a type or of the list `__all__`.
fn contains_code(string: Node<'_>) -> bool {
    const MAX_NESTING: usize = 12;
    let (mut node, mut is_in_type) = (string, false);
    for _ in 0..MAX_NESTING {
        let Some(parent) = node.parent() else { break };
        match parent.kind() {
            "generic_type" | "subscript" => match parent.first_child().and_then(get_last_name) {
                Some("Literal" | "Annotated") => return false,
                Some("Union" | "Optional" | "Callable" | "Type" | "List" | "Dict" | "Tuple") => is_in_type = true,
                _ => {}
            },
            "type" => is_in_type = true,
            "type_parameter" | "union_type" | "binary_operator" | "list" | "tuple" | "expression_list" => {}
            "assignment" | "augmented_assignment" => {
                let is_alias = parent.field("type").is_some_and(|declared| has_last_name(declared, &["TypeAlias"]));
                return is_in_type || is_alias || parent.field("left").is_some_and(|left| left.text() == "__all__");
            }
            "keyword_argument" => return is_in_type || parent.field("name").is_some_and(|name| name.text() == "bound"),
            "argument_list" => {
                let Some(callee) = parent.parent().and_then(|call| call.field("function")) else { break };
                let is_first = parent.first_child().is_some_and(|first| first.position == node.position);
                return is_in_type
                    || callee.text().starts_with("__all__.")
                    || (is_first && has_last_name(callee, &["cast"]));
            }
            _ => break,
        }
        node = parent;
    }
    is_in_type
}
