//! Finds the comments and annotations that directly precede a definition. Runs on the thread that parsed the file.

use crate::analysis::syntax::Node;

/// Returns the nodes of `visited` that directly precede `subject`, nearest first. `visited` contains the comments and
/// annotations in source order.
pub fn find_leading_nodes<'t>(visited: &[Node<'t>], subject: Node<'t>) -> Vec<Node<'t>> {
    let mut leading_nodes = Vec::new();
    let mut next = subject;
    let before = visited.partition_point(|node| node.position < subject.position);
    for &node in visited[..before].iter().rev() {
        if node.end_position() > next.position {
            break;
        }
        let end = node.byte_range().start + node.text().trim_end().len();
        let separator = next.text_before().get(end..).unwrap_or_default();
        // The preprocessor hides the `export` of C++ from the tree.
        let separator = separator.trim_suffix("export ");
        let is_adjacent =
            separator.trim_start().is_empty() && (separator.matches('\n').count() <= 1 || !node.class().is_comment);
        if !is_adjacent || (node.class().is_comment && separator.contains('\n') && is_trailing_comment(node)) {
            break;
        }
        leading_nodes.push(node);
        next = node;
    }
    leading_nodes
}

fn is_trailing_comment(comment: Node<'_>) -> bool {
    let before = comment.text_before().trim_end_matches([' ', '\t']);
    !before.is_empty() && !before.ends_with('\n')
}

/// Returns the text of the doc comments in `leading`, without their markers.
pub fn extract_doc_comment(leading: &[Node<'_>], markers: &[&str]) -> Option<String> {
    let mut lines = Vec::new();
    for comment in leading.iter().filter(|node| node.class().is_comment).map(|node| node.text()) {
        if is_directive(comment) || !markers.iter().any(|marker| comment.starts_with(marker)) {
            continue;
        }
        let block = comment.strip_prefix("/*").map(|text| text.trim_end_matches('/').trim_matches(['*', '!']));
        match block.or_else(|| comment.strip_prefix("=begin").map(|text| text.trim_end().trim_end_matches("=end"))) {
            Some(block) => {
                lines.extend(block.lines().rev().map(|line| line.trim_start().strip_prefix('*').unwrap_or(line)));
                break;
            }
            None => lines.push(comment.trim_start_matches(['/', '#']).trim_start_matches('!')),
        }
    }
    let lines = lines.iter().rev().map(|line| line.trim_prefix(' ').trim_end());
    let text = lines.collect::<Vec<_>>().join("\n");
    (!text.trim().is_empty()).then(|| text.trim().to_owned())
}

/// Whether `comment` is a directive to a tool.
fn is_directive(comment: &str) -> bool {
    ["#!", "//go:", "//nolint", "# frozen_string_literal:", "# rubocop:"].iter().any(|start| comment.starts_with(start))
}
