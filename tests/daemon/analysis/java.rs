//! The analysis requests on a Java project with two Maven modules.

use super::{Files, render, start_with_files};

const CART: &str = "core/src/main/java/shop/Cart.java";
const CHECKOUT: &str = "app/src/main/java/app/Checkout.java";

const PROJECT: Files<'_> = &[
    (
        CART,
        "package shop;
/** A cart. */
public class Cart extends Base implements Comparable<Cart> {
  int total;
  public Cart() {}
  public Cart(int total) { this.total = total; }
  public int total() { return total; }
  public Cart add(Item item) { return add(item, 1); }
  public Cart add(Item item, int count) { clear(); return this; }
  public record Item(int price) {}
  public enum State { OPEN, PAID }
  public static Cart create() { return new Cart(); }
}
",
    ),
    ("core/src/main/java/shop/Support.java", "package shop;\nabstract class Base {\n  abstract void clear();\n}\n"),
    (
        "core/src/test/java/shop/CartTest.java",
        "package shop;\nclass CartTest {\n  @Test void startsEmpty() { new Cart(0).total(); }\n}\n",
    ),
    (
        CHECKOUT,
        "package app;
import shop.*;
import shop.Cart.Item;
import static shop.Cart.create;
import java.util.List;
import org.junit.Test;
import shop.Gone;
class Checkout {
  int pay(Item item, List<Item> items, Cart.State state) {
    var total = create().add(item).total();
    items.add(item);
    switch (state) { case OPEN -> new shop.Cart(item.price()); }
    new Cart() { void clear() { add(item, 2); } };
    return total;
  }
}
",
    ),
];

#[test]
fn lists_java_symbols() {
    assert_eq!(
        render::get_symbols(&mut start_with_files(PROJECT), CART),
        [
            "3 class Cart A cart.",
            "5 method Cart Cart ()",
            "6 method Cart Cart (int total)",
            "7 method Cart total ()",
            "8 method Cart add (Item item)",
            "9 method Cart add (Item item, int count)",
            "10 class Cart Item (int price)",
            "11 class Cart State",
            "12 method Cart create ()",
        ]
    );
}

#[test]
fn resolves_java_imports_across_modules() {
    assert_eq!(
        render::get_imports(&mut start_with_files(PROJECT), CHECKOUT),
        [
            format!("shop names=* local /{CART}"),
            format!("shop.Cart.Item names=Item local /{CART}"),
            format!("shop.Cart.create names=create local /{CART}"),
            "java.util.List names=List stdlib".into(),
            "org.junit.Test names=Test third_party".into(),
            "shop.Gone names=Gone unresolved".into(),
        ]
    );
}

#[test]
fn java_references_distinguish_fields_methods_overloads_and_constructors() {
    let mut daemon = start_with_files(PROJECT);
    let mut get_references = |symbol, line| {
        let references = render::get_marked_references(&mut daemon, symbol, CART, line);
        references.iter().map(|row| row.rsplit('/').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(get_references("total", 4), ["Cart.java 6 attribute", "Cart.java 7 attribute"]);
    assert_eq!(get_references("total", 7), ["Checkout.java 10 call", "CartTest.java 3 call"]);
    // `Cart` has a base outside the project, so it could be a `List`.
    assert_eq!(get_references("add", 8), ["Checkout.java 10 call", "Checkout.java 11 call unconfirmed"]);
    assert_eq!(get_references("add", 9), ["Checkout.java 13 call", "Cart.java 8 call"]);
    assert_eq!(get_references("Cart", 6), ["Checkout.java 12 call", "CartTest.java 3 call"]);
    assert_eq!(get_references("price", 10), ["Checkout.java 12 call"]);
    assert_eq!(get_references("OPEN", 11), ["Checkout.java 12 attribute"]);
    assert_eq!(get_references("create", 12), ["Checkout.java 4 import", "Checkout.java 10 call"]);
    assert_eq!(get_references("Cart", 3)[..2], ["Checkout.java 3 import", "Checkout.java 4 import"]);
}

#[test]
fn java_calls_resolve_to_inherited_methods_and_to_the_matching_overload() {
    let mut daemon = start_with_files(PROJECT);
    assert_eq!(render::get_calls(&mut daemon, "add", CART, 8), ["add <same_file> 9"]);
    assert_eq!(render::get_calls(&mut daemon, "add", CART, 9), ["clear /core/src/main/java/shop/Support.java 3"]);
}

#[test]
fn reports_java_hierarchy_and_coverage() {
    let mut daemon = start_with_files(PROJECT);
    let types = render::get_types(&mut daemon);
    assert!(types.contains(&"Cart: 3 bases=Base,Comparable".into()), "{types:?}");
    assert!(types.contains(&"Base: 2 subclasses=Cart is_abstract root".into()), "{types:?}");
    assert_eq!(
        render::get_coverage(&mut daemon, CART),
        "partial test_files=core/src/test/java/shop/CartTest.java covered_symbols=Cart,total \
         uncovered_symbols=add,Item,State,create"
    );
}

#[test]
fn java_references_consider_super_and_inherited_overloads() {
    let text = "class Base {\n  void drop(Object item) {}\n}\nclass Derived extends Base {\n  void drop(int index) {}\n  \
                void run() { drop(this); }\n  void stop() { super.drop(this); }\n}\n";
    let daemon = &mut start_with_files(&[("Base.java", text)]);
    assert_eq!(
        render::get_marked_references(daemon, "drop", "Base.java", 2),
        ["/Base.java 6 call unconfirmed", "/Base.java 7 call"]
    );
    assert_eq!(render::get_marked_references(daemon, "drop", "Base.java", 5)[0], "/Base.java 6 call unconfirmed");
}
