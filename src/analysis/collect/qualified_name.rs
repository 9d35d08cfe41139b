//! Reads qualified names such as `os.path.join` and `Vec::<u8>::new` from the tree. Runs on the thread that parsed the
//! file.

use crate::analysis::syntax::Node;

/// A longer path counts as an expression, which keeps the work on a chain of member accesses linear.
const MAX_STEPS: usize = 48;

pub struct QualifiedName<'t> {
    /// The names with their separators, without type arguments.
    pub text: String,
    /// The first name, or `None` if the path starts with an expression. `text` is then the last name.
    pub root: Option<Node<'t>>,
    pub name: Node<'t>,
}

impl<'t> QualifiedName<'t> {
    /// Returns `None` unless `node` ends in a name.
    pub fn parse(node: Node<'t>) -> Option<Self> {
        let mut text = String::new();
        let (mut root, mut name) = (None, None);
        let mut is_static = true;
        let mut pending = vec![("", node)];
        for _ in 0..MAX_STEPS {
            let Some((separator, node)) = pending.pop() else { break };
            let class = node.class();
            if let Some(member_access) = class.member_access {
                let last = node.select_child(member_access.name)?;
                match node.select_child(member_access.qualifier) {
                    Some(qualifier) => pending.extend([(member_access.separator, last), (separator, qualifier)]),
                    None => pending.push((member_access.separator, last)),
                }
            } else if let Some(inner) = node.wrapped_child() {
                pending.push((separator, inner));
            } else if class.is_identifier || class.is_path_keyword {
                text.extend([separator, node.text()]);
                root = root.or(Some(node));
                name = Some(node);
            } else {
                is_static = false;
                name = None;
            }
        }
        if let Some(&(_, last)) = pending.first() {
            is_static = false;
            name = last.class().is_identifier.then_some(last);
        }
        let name = name.filter(|name| !name.text().is_empty())?;
        Some(if is_static { Self { text, root, name } } else { Self::for_expression_member(name) })
    }

    /// Returns `None` unless `node` consists only of names.
    pub fn parse_static(node: Node<'t>) -> Option<Self> {
        Self::parse(node).filter(|path| path.root.is_some())
    }

    pub fn for_expression_member(name: Node<'t>) -> Self {
        Self { text: name.text().to_owned(), root: None, name }
    }

    pub fn join(self, separator: &str, name: Node<'t>) -> Self {
        Self { text: [&self.text, separator, name.text()].concat(), name, ..self }
    }

    pub fn into_macro(self) -> Self {
        Self { text: self.text + "!", ..self }
    }

    pub fn is_bare(&self) -> bool {
        self.root.is_some_and(|root| root.position == self.name.position)
    }
}
