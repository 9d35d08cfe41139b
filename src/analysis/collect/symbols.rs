//! Records definitions and their nesting. Runs on the thread that parsed the file.

use foldhash::HashMap;

use super::{Collector, QualifiedName, doc_comments};
use crate::analysis::facts::{
    Access, Arity, Base, DeclarationKind, Position, Role, StringId, Subtype, Symbol, SymbolId, expression,
};
use crate::analysis::syntax::Node;
use crate::protocol::analysis::SymbolKind;

/// One declaration can define any number of names. This bounds the search for the parameters of each.
const MAX_CHILDREN_BEFORE_PARAMETERS: usize = 64;

/// A definition, as a visitor describes it.
pub struct Definition<'t> {
    /// A function becomes a method if it is directly in a type or has a receiver.
    pub kind: SymbolKind,
    pub node: Node<'t>,
    pub name: Node<'t>,
    /// The symbol's name, if that is not the text of `name`.
    pub name_override: Option<&'t str>,
    /// The outermost node of the definition, such as its `export` statement.
    pub statement: Node<'t>,
    pub parameters: Option<Node<'t>>,
    /// The name of the type or object that it is a member of, if that does not enclose it.
    pub receiver: Option<&'t str>,
    /// Defaults to the doc comment.
    pub docstring: Option<String>,
    pub declaration_kind: DeclarationKind,
    /// An abstract method makes its type abstract.
    pub is_abstract: bool,
    pub is_test: bool,
    /// Whether it belongs to no enclosing type or block, as is true of a `friend` and a macro.
    pub is_non_member: bool,
    /// Whether its name is in scope outside the enclosing block.
    pub is_hoisted: bool,
    /// See [`Symbol::is_private`].
    pub is_private: bool,
    /// See [`Symbol::arity`].
    pub arity: Option<Arity>,
    /// See [`Symbol::value`].
    pub value: Option<String>,
}

impl<'t> Definition<'t> {
    /// Describes `node` by its fields `name` and `parameters`.
    pub fn from_node(kind: SymbolKind, node: Node<'t>) -> Option<Self> {
        Some(Self::new(kind, node, node.field("name")?))
    }

    pub fn new(kind: SymbolKind, node: Node<'t>, name: Node<'t>) -> Self {
        let mut children = node.children().take(MAX_CHILDREN_BEFORE_PARAMETERS);
        Self {
            kind,
            node,
            name,
            name_override: None,
            statement: node,
            parameters: children.find(|child| child.field_name() == "parameters"),
            receiver: None,
            docstring: None,
            declaration_kind: DeclarationKind::Definition,
            is_abstract: kind == SymbolKind::Interface,
            is_test: false,
            is_non_member: false,
            is_hoisted: false,
            is_private: false,
            arity: None,
            value: None,
        }
    }
}

/// A definition or a block of methods that encloses the current node.
#[derive(Clone, Copy, Default)]
pub(super) struct Frame {
    pub end_position: Position,
    symbol: Option<SymbolId>,
    /// The name of the innermost type or receiver.
    type_name: Option<StringId>,
    /// The symbol with the name `type_name`, if it encloses this frame.
    type_symbol: Option<SymbolId>,
    contains_methods: bool,
    is_test: bool,
}

/// The variable symbols by their enclosing symbol, their parent and their name.
pub(super) type VariableSymbols<'t> = HashMap<(Option<SymbolId>, Option<StringId>, &'t str), SymbolId>;

impl<'t> Collector<'t> {
    fn current_frame(&self) -> Frame {
        self.frames.last().copied().unwrap_or_default()
    }

    pub fn enclosing(&self) -> Option<SymbolId> {
        self.current_frame().symbol
    }

    /// Whether a function defined at the current node would be a method.
    pub fn is_in_type(&self) -> bool {
        self.current_frame().contains_methods
    }

    /// Whether the innermost symbol is the method `constructor_name`.
    pub fn is_in_constructor(&self, constructor_name: &str) -> bool {
        self.enclosing().is_some_and(|id| self.declarations.name(id) == constructor_name)
    }

    /// Whether `name` is the name of the innermost type.
    pub fn is_type_name(&self, name: &str) -> bool {
        self.declarations.strings.get(self.current_frame().type_name) == Some(name)
    }

    /// Returns the annotations that precede `node`, such as Rust's attributes.
    pub fn find_annotations(&self, node: Node<'t>) -> Vec<Node<'t>> {
        let mut leading = doc_comments::find_leading_nodes(&self.comments_and_annotations, node);
        leading.retain(|node| node.class().is_annotation);
        leading
    }

    fn copy_string(&mut self, text: Option<&str>) -> Option<StringId> {
        let text = self.charge_copy_budget(text?)?;
        Some(self.declarations.strings.add(text))
    }

    /// Records a symbol that encloses the subtree of `definition.node`. Returns false if it has no name.
    pub fn define(&mut self, definition: Definition<'t>) -> bool {
        let Definition { node, statement, declaration_kind, is_abstract, is_private, arity, .. } = definition;
        let name_text = definition.name_override.unwrap_or(definition.name.text());
        let Some(name) = self.copy_string(Some(name_text).filter(|text| !text.is_empty())) else { return false };
        self.mark(definition.name, Role::Definition, Access::Bare);

        let mut outer = self.current_frame();
        if definition.is_non_member {
            outer = Frame { type_name: None, type_symbol: None, contains_methods: false, ..outer };
        }
        let is_member = outer.contains_methods || definition.receiver.is_some();
        let kind = match definition.kind {
            SymbolKind::Function if is_member => SymbolKind::Method,
            kind => kind,
        };
        let leading = doc_comments::find_leading_nodes(&self.comments_and_annotations, statement);
        let doc_markers = self.grammar.rules.doc_markers;
        let docstring = definition.docstring.or_else(|| doc_comments::extract_doc_comment(&leading, doc_markers));
        let first_node = leading.iter().rfind(|node| node.class().is_annotation).unwrap_or(&statement);
        let line = definition.name.line();
        let is_block_scoped =
            kind != SymbolKind::Method && !is_member && !definition.is_non_member && !definition.is_hoisted;
        let symbol = Symbol {
            name,
            kind,
            declaration_kind,
            is_abstract,
            is_test: definition.is_test || outer.is_test,
            is_private,
            arity,
            line,
            lines: (first_node.line().min(line), node.last_line().max(line)),
            span: node.span(),
            block: self.variables.find_block(node.position).filter(|_| is_block_scoped),
            signature: self.copy_string(definition.parameters.map(Node::text)),
            docstring: self.copy_string(docstring.as_deref()),
            parent: self.copy_string(definition.receiver).or(outer.type_name),
            enclosing: outer.symbol,
            value: self.copy_string(definition.value.as_deref()),
        };
        if let Some(owner) = outer.symbol
            && is_abstract
            && symbol.is_function()
            && outer.contains_methods
        {
            self.declarations.symbols[owner as usize].is_abstract = true;
        }
        let id = self.declarations.symbols.len() as SymbolId;
        let inherited_type_symbol = outer.type_symbol.filter(|_| definition.receiver.is_none());
        self.frames.push(Frame {
            end_position: node.end_position(),
            symbol: Some(id),
            type_name: if symbol.is_type() { Some(name) } else { symbol.parent },
            type_symbol: if symbol.is_type() { Some(id) } else { inherited_type_symbol },
            contains_methods: symbol.is_type(),
            is_test: symbol.is_test,
        });
        self.declarations.symbols.push(symbol);
        true
    }

    /// Records the variable, constant or field `name` in the enclosing symbol, and marks `name` as its definition.
    /// `value` is an expression. A second definition of the name is marked as an assignment.
    pub fn define_variable(&mut self, name: Node<'t>, value: Option<&str>) {
        let frame = self.current_frame();
        if frame.contains_methods && frame.type_name.is_none() {
            // A member of an anonymous type cannot be the result of a lookup.
            return self.mark(name, Role::Definition, Access::Key);
        }
        let parent = frame.type_name.filter(|_| frame.contains_methods);
        let is_new = self.add_variable_symbol(name, frame.symbol, parent, value);
        self.mark(name, if is_new { Role::Definition } else { Role::Read }, Access::Bare);
    }

    /// Like [`Collector::define_variable`], for a name that is visible without the enclosing type, as a macro is.
    pub fn define_constant(&mut self, name: Node<'t>) {
        self.add_variable_symbol(name, self.enclosing(), None, None);
        self.mark(name, Role::Definition, Access::Bare);
    }

    /// Like [`Collector::define_variable`], for a name that is global wherever it is defined.
    pub fn define_global(&mut self, name: Node<'t>) {
        let is_new = self.add_variable_symbol(name, None, None, None);
        self.mark(name, if is_new { Role::Definition } else { Role::Read }, Access::Bare);
    }

    /// Records the class without a name whose members are in `body`. `label` becomes their parent.
    pub fn define_anonymous_class(
        &mut self,
        label: &'t str,
        body: Node<'t>,
        bases: impl IntoIterator<Item = Node<'t>>,
    ) {
        let definition = Definition {
            name_override: Some(label),
            declaration_kind: DeclarationKind::Anonymous,
            is_non_member: true,
            ..Definition::new(SymbolKind::Class, body, body)
        };
        if self.define(definition) {
            for base in bases {
                self.add_base(base);
            }
        }
    }

    /// Records `name` as a field of the innermost type, from within one of its methods, as `self.name = value` does.
    /// It does not mark `name`.
    pub fn define_field(&mut self, name: Node<'t>, value: Option<&str>) {
        let frame = self.current_frame();
        if frame.type_name.is_some() {
            self.add_variable_symbol(name, frame.type_symbol, frame.type_name, value);
        }
    }

    /// Sets [`Symbol::is_private`] on the symbol that was recorded last, if its name is the node `name`.
    pub fn set_private(&mut self, name: Node<'t>) {
        if let Some(symbol) = self.declarations.symbols.last_mut().filter(|symbol| symbol.span == name.span()) {
            symbol.is_private = true;
        }
    }

    /// Returns whether the variable is new.
    fn add_variable_symbol(
        &mut self,
        name: Node<'t>,
        enclosing: Option<SymbolId>,
        parent: Option<StringId>,
        value: Option<&str>,
    ) -> bool {
        let key = (enclosing, parent, name.text());
        if let Some(&id) = self.variable_symbols.get(&key) {
            let earlier = self.declarations.strings.get(self.declarations.symbol(id).value);
            let merged = expression::merge(earlier, value);
            if merged != earlier {
                let merged = merged.map(str::to_owned);
                self.declarations.symbols[id as usize].value = self.copy_string(merged.as_deref());
            }
            return false;
        }
        let Some(name_id) = self.copy_string(Some(name.text()).filter(|text| !text.is_empty())) else { return true };
        self.variable_symbols.insert(key, self.declarations.symbols.len() as SymbolId);
        let symbol = Symbol {
            name: name_id,
            kind: SymbolKind::Variable,
            declaration_kind: DeclarationKind::Definition,
            is_abstract: false,
            is_test: false,
            is_private: false,
            arity: None,
            line: name.line(),
            lines: (name.line(), name.line()),
            span: name.span(),
            block: None,
            signature: None,
            docstring: None,
            parent,
            enclosing,
            value: self.copy_string(value),
        };
        self.declarations.symbols.push(symbol);
        true
    }

    /// Ends the last definition, so that it does not enclose the rest of its node.
    pub fn end_definition(&mut self) {
        self.frames.pop();
    }

    /// Makes the functions in `block` methods of the type `type_name`, or of an anonymous type.
    pub fn enter_method_block(&mut self, type_name: Option<&str>, block: Node<'t>) {
        let type_name = self.copy_string(type_name);
        let end_position = block.end_position();
        self.frames.push(Frame {
            end_position,
            type_name,
            type_symbol: None,
            contains_methods: true,
            ..self.current_frame()
        });
    }

    /// Adds `base` to the bases of the enclosing type.
    pub fn add_base(&mut self, base: Node<'t>) {
        if let Some(subtype) = self.enclosing() {
            self.add_base_in_scope(self.declarations.symbol(subtype).enclosing, base);
        }
    }

    /// Like [`Collector::add_base`], for a base that is named in the type's body and may be one of its members.
    pub fn add_mixin(&mut self, base: Node<'t>) {
        self.add_base_in_scope(self.enclosing(), base);
    }

    fn add_base_in_scope(&mut self, scope: Option<SymbolId>, base: Node<'t>) {
        if let Some(subtype) = self.enclosing().filter(|&id| self.declarations.symbol(id).is_type())
            && let Some(path) = self.copy_path(base)
        {
            self.declarations.bases.push(Base { subtype: Subtype::Symbol(subtype), path, scope });
        }
    }

    /// Records that the type `subtype`, which may be defined in another file, implements `interface`.
    pub fn add_implementation(&mut self, subtype: Node<'t>, interface: Node<'t>) {
        if let Some(subtype) = self.copy_path(subtype)
            && let Some(path) = self.copy_path(interface)
        {
            self.declarations.bases.push(Base { subtype: Subtype::Path(subtype), path, scope: self.enclosing() });
        }
    }

    fn copy_path(&mut self, node: Node<'t>) -> Option<StringId> {
        self.copy_string(Some(&QualifiedName::parse_static(node)?.text))
    }
}
