//! Every occurrence of a name in a file, delta-encoded in about five bytes each. Plain data, shared between threads.

use std::num::NonZeroU32;

use super::{Position, StringId, StringTable};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Role {
    Definition,
    Import,
    Call,
    Read,
}

/// How a name is looked up.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Access {
    /// Unqualified, and not a local variable.
    Bare,
    /// A local variable or a parameter.
    Local,
    /// After a qualifier that may be a module or a type.
    Member,
    /// After a local variable or an expression.
    OnValue,
    /// The key of an object literal, a field initializer or a keyword argument, which may name a field.
    Key,
}

const ROLES: [Role; 4] = [Role::Definition, Role::Import, Role::Call, Role::Read];
const ACCESSES: [Access; 5] = [Access::Bare, Access::Local, Access::Member, Access::OnValue, Access::Key];

/// One occurrence of a name. `S` is the representation of its strings.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Usage<S> {
    pub name: S,
    pub position: Position,
    pub line: u32,
    pub role: Role,
    pub access: Access,
    /// Whether the grammar allows only a type here.
    pub is_type: bool,
    /// The callee as written, such as `os.path.join`, if that differs from `name`.
    pub path: Option<S>,
    /// An [expression](super::expression) for the value or module whose member this is, if it is known.
    pub receiver: Option<S>,
    /// For a call in a language that overloads functions.
    pub argument_count: Option<u8>,
    /// For [`Access::Local`], the position of the variable's declaration. Otherwise 0.
    pub declared_at: Position,
}

impl<S> Usage<S> {
    pub fn new(name: S, position: Position, line: u32, role: Role, access: Access) -> Self {
        let (path, receiver) = (None, None);
        Self {
            name,
            position,
            line,
            role,
            access,
            is_type: false,
            path,
            receiver,
            argument_count: None,
            declared_at: 0,
        }
    }

    /// Converts each string with `convert`.
    pub fn map_strings<'a, T>(&'a self, mut convert: impl FnMut(&'a S) -> T) -> Usage<T> {
        Usage {
            is_type: self.is_type,
            path: self.path.as_ref().map(&mut convert),
            receiver: self.receiver.as_ref().map(&mut convert),
            argument_count: self.argument_count,
            declared_at: self.declared_at,
            ..Usage::new(convert(&self.name), self.position, self.line, self.role, self.access)
        }
    }
}

// The tag byte of an encoded usage has the role in bits 0 and 1, the access in bits 2 to 4, and these flags.
const IS_TYPE: u8 = 1 << 5;
const HAS_DETAILS: u8 = 1 << 6;
const HAS_LINE_DELTA: u8 = 1 << 7;

#[derive(Default)]
pub struct UsageList {
    pub strings: StringTable,
    encoded: Vec<u8>,
    last_position: Position,
    last_line: u32,
}

impl UsageList {
    /// The encoding is smallest if usages are pushed in source order.
    pub fn push(&mut self, usage: Usage<StringId>) {
        let line_delta = usage.line.wrapping_sub(self.last_line);
        let has_details = usage.path.is_some() || usage.receiver.is_some() || usage.argument_count.is_some();
        let mut tag = usage.role as u8 | (usage.access as u8) << 2;
        for (is_set, flag) in [(usage.is_type, IS_TYPE), (has_details, HAS_DETAILS), (line_delta != 0, HAS_LINE_DELTA)]
        {
            if is_set {
                tag |= flag;
            }
        }
        self.encoded.push(tag);
        if line_delta != 0 {
            self.write_varint(line_delta);
        }
        self.write_varint(usage.position.wrapping_sub(self.last_position));
        self.write_varint(usage.name.0.get());
        if has_details {
            for id in [usage.path, usage.receiver] {
                self.write_varint(id.map_or(0, |id| id.0.get()));
            }
            self.write_varint(usage.argument_count.map_or(0, |count| u32::from(count) + 1));
        }
        if usage.access == Access::Local {
            self.write_varint(usage.position.wrapping_sub(usage.declared_at));
        }
        self.last_position = usage.position;
        self.last_line = usage.line;
    }

    fn write_varint(&mut self, mut number: u32) {
        while number >= 0x80 {
            self.encoded.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.encoded.push(number as u8);
    }

    pub fn iter(&self) -> impl Iterator<Item = Usage<&str>> {
        let mut bytes = self.encoded.iter().copied();
        let (mut position, mut line) = (0u32, 0u32);
        let get_string = |id: u32| self.strings.get(NonZeroU32::new(id).map(StringId));
        std::iter::from_fn(move || {
            let tag = bytes.next()?;
            if tag & HAS_LINE_DELTA != 0 {
                line = line.wrapping_add(read_varint(&mut bytes));
            }
            position = position.wrapping_add(read_varint(&mut bytes));
            let (role, access) = (ROLES[usize::from(tag & 3)], ACCESSES[usize::from(tag >> 2 & 7)]);
            let mut usage = Usage::new(get_string(read_varint(&mut bytes))?, position, line, role, access);
            usage.is_type = tag & IS_TYPE != 0;
            if tag & HAS_DETAILS != 0 {
                usage.path = get_string(read_varint(&mut bytes));
                usage.receiver = get_string(read_varint(&mut bytes));
                usage.argument_count = read_varint(&mut bytes).checked_sub(1).map(|count| count as u8);
            }
            if access == Access::Local {
                usage.declared_at = position.wrapping_sub(read_varint(&mut bytes));
            }
            Some(usage)
        })
    }

    pub fn shrink_to_fit(&mut self) {
        self.strings.shrink_to_fit();
        self.encoded.shrink_to_fit();
    }

    pub fn heap_size(&self) -> usize {
        self.strings.heap_size() + self.encoded.capacity()
    }
}

fn read_varint(bytes: &mut impl Iterator<Item = u8>) -> u32 {
    let mut number = 0;
    for (shift, byte) in (0..32).step_by(7).zip(bytes) {
        number |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    number
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usages_round_trip_with_deltas_of_every_size_and_sign() {
        let mut usages = UsageList::default();
        let (name, path) = (usages.strings.add("join"), usages.strings.add("os.path.join"));
        let mut pushed = Vec::new();
        for (position, line) in [(0, 1), (1, 7), (128, 7), (128, 6), (u32::MAX, 2_000_000)] {
            let call = Usage::new(name, position, line, Role::Call, Access::OnValue);
            pushed.push(Usage { path: Some(path), argument_count: Some(u8::MAX), ..call });
            pushed.push(Usage { is_type: true, declared_at: 100, role: Role::Read, access: Access::Local, ..call });
        }
        for &usage in &pushed {
            usages.push(usage);
        }
        let expected: Vec<_> = pushed.iter().map(|usage| usage.map_strings(|&id| &usages.strings[id])).collect();
        assert_eq!(usages.iter().collect::<Vec<_>>(), expected);
    }
}
