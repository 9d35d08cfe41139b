//! The notation in which facts describe a value, so that the resolver can determine its type. Used on any thread.
//!
//! An expression is a path whose segments are names or the operators below. It contains no local variable: the
//! collector replaces each with its initializer or its declared type. After `cart: shop.Cart`, the receiver in
//! `cart.items().first` is `shop.Cart.{}.items.()`.

/// The result of calling the preceding value. Calling a type constructs an instance.
pub const CALL: &str = "()";
/// An instance of the preceding type.
pub const INSTANCE: &str = "{}";
/// An instance of the preceding type, which has type arguments. A generic type from outside the project may be an
/// alias of its argument, as `Readonly<T>` is.
pub const GENERIC_INSTANCE: &str = "<>";
/// A built-in collection whose elements are the preceding value.
pub const ARRAY: &str = "[]";
/// An element of the preceding collection.
pub const ELEMENT: &str = "[0]";
/// A whole expression: a value of a built-in type, such as a string literal.
pub const BUILTIN: &str = "''";

/// A whole expression: the null value, which does not determine the type of a variable.
pub const NULL: &str = "<null>";

/// The start of an expression: the next name is that of a pytest fixture.
pub const FIXTURE: &str = "<fixture>";

pub fn is_operator(segment: &str) -> bool {
    matches!(segment, CALL | INSTANCE | GENERIC_INSTANCE | ARRAY | ELEMENT | BUILTIN | NULL | FIXTURE)
}

/// Returns `expression` followed by the name or operator `segment`.
pub fn append(mut expression: String, segment: &str) -> String {
    expression.extend([".", segment]);
    expression
}

/// Returns the expression for a variable that had the value `earlier` and may have been assigned `later`.
pub fn merge<'a>(earlier: Option<&'a str>, later: Option<&'a str>) -> Option<&'a str> {
    let is_declared_type =
        |expression: &str| [INSTANCE, GENERIC_INSTANCE, ARRAY].iter().any(|operator| expression.ends_with(operator));
    if earlier == Some(NULL) {
        later
    } else if earlier == later || later == Some(NULL) || earlier.is_some_and(is_declared_type) {
        earlier
    } else {
        None
    }
}
