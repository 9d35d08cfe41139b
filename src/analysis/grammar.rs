//! The classification of a grammar's node kinds, indexed by tree-sitter's numeric ids. Immutable; used on any thread.

/// The syntactic roles of a language's node kinds, by name.
pub struct NodeKinds {
    pub identifiers: &'static [&'static str],
    /// Keywords that can start a path, such as `this`.
    pub path_keywords: &'static [&'static str],
    pub member_accesses: &'static [MemberAccess],
    /// Nodes that are equivalent to one of their children in a path, as `List<T>` is to `List`.
    pub wrappers: &'static [(&'static str, ChildSelector)],
    /// Nodes that contain the names which a declaration binds.
    pub patterns: &'static [(&'static str, ChildSelector)],
    /// Nodes that open a scope of local variables.
    pub scopes: &'static [&'static str],
    /// Nodes whose variables are members, even within a function.
    pub member_scopes: &'static [&'static str],
    pub comments: &'static [&'static str],
    /// Nodes that may occur between a doc comment and its definition.
    pub annotations: &'static [&'static str],
}

/// A node kind that joins a qualifier and a name, as in `a.b`.
pub struct MemberAccess {
    pub kind: &'static str,
    pub qualifier: ChildSelector,
    /// `.` or `::`, whatever the language's own token is.
    pub separator: &'static str,
    pub name: ChildSelector,
}

impl MemberAccess {
    /// `qualifier` and `name` are field names.
    pub const fn new(kind: &'static str, qualifier: &'static str, separator: &'static str, name: &'static str) -> Self {
        Self::with_selectors(kind, ChildSelector::Field(qualifier), separator, ChildSelector::Field(name))
    }

    pub const fn with_selectors(
        kind: &'static str,
        qualifier: ChildSelector,
        separator: &'static str,
        name: ChildSelector,
    ) -> Self {
        Self { kind, qualifier, separator, name }
    }
}

/// Selects some children of a node.
#[derive(Clone, Copy)]
pub enum ChildSelector {
    Field(&'static str),
    /// Every child except a type annotation.
    Children,
    First,
    Last,
    /// The children of one kind, except the first child.
    OfKind(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum ScopeKind {
    /// Variables are local, and shadow other definitions of the same name.
    Local,
    /// Variables are members of a module or a type.
    Shared,
}

/// The syntactic roles of one node kind.
#[derive(Default)]
pub struct NodeClass {
    pub name: Box<str>,
    pub is_named: bool,
    pub is_identifier: bool,
    /// Whether it is an identifier that can only name a type.
    pub is_type_identifier: bool,
    pub is_path_keyword: bool,
    pub is_comment: bool,
    pub is_annotation: bool,
    pub member_access: Option<&'static MemberAccess>,
    pub wrapped: Option<ChildSelector>,
    pub pattern: Option<ChildSelector>,
    pub scope: Option<ScopeKind>,
    /// The code by which similarity compares nodes, or 0 if it ignores this kind.
    pub kind_code: u8,
}

pub struct KindTable {
    pub grammar: tree_sitter::Language,
    classes: Vec<NodeClass>,
    error_class: NodeClass,
    field_names: Vec<Box<str>>,
}

/// The anonymous nodes that count for similarity.
const OPERATORS: [&str; 18] =
    ["+", "-", "*", "/", "%", "==", "!=", "<", ">", "<=", ">=", "&&", "||", "and", "or", "+=", "-=", "<<"];

/// The suffixes of the node kinds within a string literal, which similarity ignores.
const STRING_PART_SUFFIXES: [&str; 5] = ["_content", "_fragment", "escape_sequence", "string_start", "string_end"];

impl KindTable {
    /// All grammars in `dialects` get the same kind codes, so that their functions are comparable.
    pub fn new(grammar: tree_sitter::Language, kinds: &NodeKinds, dialects: &[tree_sitter::Language]) -> Self {
        let mut named_kinds: Vec<&str> =
            dialects.iter().flat_map(list_node_kinds).filter_map(|(name, is_named)| is_named.then_some(name)).collect();
        named_kinds.sort_unstable();
        named_kinds.dedup();
        let mut classes = Vec::new();
        for (name, is_named) in list_node_kinds(&grammar) {
            let class = if is_named { kinds.classify(name) } else { NodeClass::default() };
            let rank = if !is_named {
                OPERATORS.iter().position(|&operator| operator == name)
            } else if class.is_comment || STRING_PART_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
                None
            } else {
                named_kinds.binary_search(&name).ok().map(|index| OPERATORS.len() + index)
            };
            classes.push(NodeClass { kind_code: rank.map_or(0, |rank| (rank % 255) as u8 + 1), ..class });
        }
        let field_ids = 0..=grammar.field_count() as u16;
        let field_names = field_ids.map(|id| grammar.field_name_for_id(id).unwrap_or("").into()).collect();
        Self { grammar, classes, error_class: kinds.classify("ERROR"), field_names }
    }

    /// The classes in the order of their kind ids.
    pub fn classes(&self) -> &[NodeClass] {
        &self.classes
    }

    pub fn get_class(&self, kind_id: u16) -> &NodeClass {
        self.classes.get(usize::from(kind_id)).unwrap_or(&self.error_class)
    }

    pub fn get_field_name(&self, field_id: u16) -> &str {
        self.field_names.get(usize::from(field_id)).map_or("", |name| name)
    }
}

fn list_node_kinds(grammar: &tree_sitter::Language) -> impl Iterator<Item = (&str, bool)> {
    (0..grammar.node_kind_count() as u16)
        .map(|id| (grammar.node_kind_for_id(id).unwrap_or(""), grammar.node_kind_is_named(id)))
}

/// Returns the value that `table` has for the node kind `name`.
pub fn find_by_kind<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(kind, _)| *kind == name).map(|&(_, value)| value)
}

impl NodeKinds {
    fn classify(&self, name: &str) -> NodeClass {
        let scope = if self.scopes.contains(&name) {
            Some(ScopeKind::Local)
        } else {
            self.member_scopes.contains(&name).then_some(ScopeKind::Shared)
        };
        NodeClass {
            name: name.into(),
            is_named: true,
            is_identifier: self.identifiers.contains(&name),
            is_type_identifier: name == "type_identifier",
            is_path_keyword: self.path_keywords.contains(&name),
            is_comment: self.comments.contains(&name),
            is_annotation: self.annotations.contains(&name),
            member_access: self.member_accesses.iter().find(|access| access.kind == name),
            wrapped: find_by_kind(self.wrappers, name),
            pattern: find_by_kind(self.patterns, name),
            scope,
            kind_code: 0,
        }
    }
}
