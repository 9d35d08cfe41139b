//! Records a usage for each identifier. Runs on the thread that parsed the file.
//!
//! A visitor marks an identifier before the pass reaches it. The first mark wins, because it comes from the outermost
//! node, which has the most context.

use super::{Collector, QualifiedName};
use crate::analysis::facts::{Access, Role, StringId, Usage, expression};
use crate::analysis::syntax::Node;

/// A qualified name that nests to the right, as C++'s `a::b::c` does, is followed for this many segments.
const MAX_NESTED_SEGMENTS: usize = 16;

#[derive(Clone, Copy, Default, PartialEq)]
enum Classification {
    #[default]
    Unmarked,
    Ignored,
    Usage(Role, Access),
}

/// What visitors have recorded about a node that the pass has not reached yet.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    classification: Classification,
    argument_count: Option<u8>,
    path: Option<StringId>,
    receiver: Option<StringId>,
}

impl<'t> Collector<'t> {
    pub(super) fn record_usage(&mut self, node: Node<'t>) {
        let Mark { classification, argument_count, path, receiver } = self.marks[node.position as usize];
        if classification == Classification::Ignored || node.text().is_empty() {
            return;
        }
        let name = self.intern(node.text());
        let is_type = node.class().is_type_identifier;
        let (role, access) = match classification {
            Classification::Usage(role, access) => (role, access),
            _ if self.variables.find_local(name, node.position).is_some_and(|local| local.is_type == is_type) => {
                (Role::Read, Access::Local)
            }
            _ => (Role::Read, Access::Bare),
        };
        let mut usage = Usage::new(name, node.position, node.line(), role, access);
        if access == Access::Local {
            usage.declared_at = self.variables.find_declaration(name, node.position).unwrap_or(node.position);
        }
        self.usages.push(Usage { is_type, path, receiver, argument_count, ..usage });
    }

    /// Marks the name in `qualifier.name` as a member, and records its receiver.
    pub(super) fn visit_member_access(&mut self, mut node: Node<'t>) {
        let mut prefix: Option<String> = None;
        for depth in 0..MAX_NESTED_SEGMENTS {
            let Some(member_access) = node.class().member_access else { return };
            let Some(name) = node.select_child(member_access.name) else { return };
            let name = unwrap_node(name);
            let is_on_value = self.grammar.rules.dot_follows_values && member_access.separator == ".";
            let access = if is_on_value { Access::OnValue } else { Access::Member };
            match node.select_child(member_access.qualifier) {
                // `::name` is in the global scope.
                None if name.class().is_identifier => return self.mark(name, Role::Read, Access::Bare),
                None => return,
                Some(qualifier) if depth == 0 => prefix = self.infer_qualifier(qualifier, member_access.separator),
                Some(qualifier) => {
                    let qualifier = unwrap_node(qualifier);
                    self.mark_member(qualifier, Access::Member, prefix.clone());
                    prefix = prefix.map(|prefix| expression::append(prefix, qualifier.text()));
                }
            }
            if name.class().member_access.is_none() {
                return self.mark_member(name, access, prefix);
            }
            node = name;
        }
    }

    /// Marks `name` as a member of the expression `receiver`, which is `None` if it is unknown.
    pub fn mark_member(&mut self, name: Node<'t>, access: Access, receiver: Option<String>) {
        self.mark(name, Role::Read, access);
        if let Some(receiver) = receiver
            && self.marks[name.position as usize].receiver.is_none()
            && self.charge_copy_budget(&receiver).is_some()
        {
            self.marks[name.position as usize].receiver = Some(self.intern(receiver));
        }
    }

    fn classify(&mut self, node: Node<'t>, classification: Classification) {
        if !self.is_marked(node) {
            self.marks[node.position as usize].classification = classification;
        }
    }

    pub fn mark(&mut self, name: Node<'t>, role: Role, access: Access) {
        self.classify(name, Classification::Usage(role, access));
    }

    pub fn is_marked(&self, node: Node<'t>) -> bool {
        self.marks[node.position as usize].classification != Classification::Unmarked
    }

    /// Whether the identifier `name` refers to a local variable.
    pub fn is_local(&self, name: Node<'t>) -> bool {
        self.find_local(name).is_some()
    }

    /// Marks an identifier that refers to nothing, such as a label.
    pub fn ignore(&mut self, name: Node<'t>) {
        self.classify(name, Classification::Ignored);
    }

    /// Marks every identifier in the subtree of `node` as imported.
    pub fn mark_imported(&mut self, node: Node<'t>) {
        for name in node.subtree().filter(|part| part.class().is_identifier) {
            self.mark(name, Role::Import, Access::Bare);
        }
    }

    /// Records a usage of `name`, which is not a node of its own, at the byte `offset` within `node`.
    pub fn add_usage_at(&mut self, node: Node<'t>, offset: usize, name: &'t str, role: Role, access: Access) {
        self.add_member_usage_at(node, offset, name, role, access, None);
    }

    /// Like [`Collector::add_usage_at`], for a member of the expression `receiver`.
    pub fn add_member_usage_at(
        &mut self,
        node: Node<'t>,
        offset: usize,
        name: &'t str,
        role: Role,
        access: Access,
        receiver: Option<String>,
    ) {
        let usage = Usage::new(self.intern(name), node.position, self.tree.line_at(offset), role, access);
        let receiver = receiver.map(|receiver| self.intern(receiver));
        self.usages.push(Usage { receiver, ..usage });
    }

    /// Records the operator of the binary expression `node`, for a language that can overload it.
    pub fn add_operator_usage(&mut self, node: Node<'t>) {
        let (Some(left), Some(right)) = (node.field("left"), node.field("right")) else { return };
        let right_start = right.byte_range().start;
        let between = self.source().get(left.byte_range().end..right_start).unwrap_or_default().trim_start();
        let operator = between.split(|character| !"+-*/%=!<>&|^~".contains(character)).next().unwrap_or_default();
        if !operator.is_empty() {
            self.add_usage_at(node, right_start - between.len(), operator, Role::Read, Access::OnValue);
        }
    }

    /// Marks the last name in the expression `callee` as called.
    pub fn add_call(&mut self, callee: Node<'t>) {
        if let Some(path) = QualifiedName::parse(callee) {
            self.add_call_path(path);
        }
    }

    /// Marks the last name of `callee` as called. Its receiver is recorded by the enclosing member access node; where
    /// the grammar has none, call [`Collector::mark_member`] afterwards.
    pub fn add_call_path(&mut self, callee: QualifiedName<'t>) {
        if self.is_marked(callee.name) {
            return;
        }
        let is_local = callee.root.is_some_and(|root| self.is_local(root));
        let is_on_value = callee.root.is_none() || (self.grammar.rules.dot_follows_values && callee.text.contains('.'));
        let access = match (callee.is_bare(), is_local) {
            (true, true) => Access::Local,
            (true, false) => Access::Bare,
            (false, false) if !is_on_value => Access::Member,
            (false, _) => Access::OnValue,
        };
        self.mark(callee.name, Role::Call, access);
        if callee.text != callee.name.text() {
            self.marks[callee.name.position as usize].path = Some(self.intern(callee.text));
        }
    }

    /// Marks `name` as a called method of `receiver`, for a grammar that has one node for both and the arguments.
    pub fn add_method_call(&mut self, receiver: Node<'t>, separator: &str, name: Node<'t>) {
        let path = QualifiedName::parse_static(receiver).map(|path| path.join(separator, name));
        self.add_call_path(path.unwrap_or_else(|| QualifiedName::for_expression_member(name)));
        self.mark_member(name, Access::Member, self.infer_value(receiver));
    }

    /// Records the number of children of `arguments` for the call of `name`, to select among overloads.
    pub fn set_argument_count(&mut self, name: Node<'t>, arguments: Node<'t>) {
        self.marks[name.position as usize].argument_count = u8::try_from(arguments.children().count()).ok();
    }
}

fn unwrap_node(mut node: Node<'_>) -> Node<'_> {
    for _ in 0..MAX_NESTED_SEGMENTS {
        let Some(inner) = node.wrapped_child() else { break };
        node = inner;
    }
    node
}
