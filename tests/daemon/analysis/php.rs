//! The analysis requests on a Composer project, and on PHP scripts that include each other.

use super::{Files, render, start_with_files};

const PROJECT: Files<'_> = &[
    ("composer.json", r#"{"autoload": {"psr-4": {"Shop\\": "src/"}, "psr-0": {"Old_": "lib"}}}"#),
    (
        "src/Cart.php",
        r"<?php
namespace Shop;
/** A cart. */
final class Cart extends \Exception implements Priced {
    use Logs;
    private int $total = 0;
    public function __construct(private Tax\Rate $rate) {}
    public function total(): int { $this->log(); return $this->total + $this->rate->apply(); }
    public static function create(): static { return new static(); }
}
",
    ),
    ("src/Priced.php", "<?php\nnamespace Shop;\ninterface Priced {}\n"),
    ("src/Logs.php", "<?php\nnamespace Shop;\ntrait Logs {\n    function log() {}\n}\n"),
    ("src/Exception.php", "<?php\nnamespace Shop;\nclass Exception {}\n"),
    ("src/Tax/Rate.php", "<?php\nnamespace Shop\\Tax;\nclass Rate {\n    function apply() {}\n}\n"),
    ("lib/Old/Db.php", "<?php\nclass Old_Db {}\n"),
    ("inc/helpers.php", "<?php\nfunction render($page) {}\ndefine('LIMIT', 3);\n"),
    ("other/helpers.php", "<?php\nfunction render($page) {}\n"),
    (
        "public/index.php",
        r"<?php
use Shop\{Cart as Basket, Gone};
use Shop\Plugin\Logger;
require_once __DIR__ . '/../inc/helpers.php';
require ROOT . '/lib/Old/Db.php';
function main(\Shop\Cart $cart) {
    $render = render(Basket::create()->total());
    return strlen($render) + $cart?->total() + LIMIT;
}
array_map('render', []);
?><p><?= render(new Old_Db()) ?></p>
",
    ),
    ("tests/CartTest.php", "<?php\nclass CartTest {\n    function testTotal() {}\n}\n"),
];

#[test]
fn lists_php_symbols() {
    assert_eq!(
        render::get_symbols(&mut start_with_files(PROJECT), "src/Cart.php"),
        [
            "2 module Shop",
            "4 class Cart A cart.",
            r"7 method Cart __construct (private Tax\Rate $rate)",
            "8 method Cart total ()",
            "9 method Cart create ()",
        ]
    );
}

#[test]
fn resolves_php_uses_and_includes() {
    assert_eq!(
        render::get_imports(&mut start_with_files(PROJECT), "public/index.php"),
        [
            r"Shop\Cart names=Cart local /src/Cart.php",
            r"Shop\Gone names=Gone unresolved",
            r"Shop\Plugin\Logger names=Logger third_party",
            "../inc/helpers.php local /inc/helpers.php",
            "ROOT . '/lib/Old/Db.php' local /lib/Old/Db.php",
        ]
    );
}

#[test]
fn php_references_follow_namespaces_aliases_and_includes() {
    let daemon = &mut start_with_files(PROJECT);
    let in_index = |rows: &[&str]| rows.iter().map(|row| format!("/public/index.php {row}")).collect::<Vec<_>>();
    assert_eq!(
        render::get_marked_references(daemon, r"Shop\Cart", "src/Cart.php", 4),
        in_index(&["2 import", "6 attribute", "7 attribute"])
    );
    assert_eq!(render::get_marked_references(daemon, "total", "src/Cart.php", 8), in_index(&["7 call", "8 call"]));
    assert_eq!(render::get_marked_references(daemon, "$total", "src/Cart.php", 6), ["/src/Cart.php 8 attribute"]);
    assert_eq!(render::get_marked_references(daemon, "Exception", "src/Exception.php", 3), [""; 0]);
    assert_eq!(render::get_marked_references(daemon, "LIMIT", "inc/helpers.php", 3), in_index(&["8 attribute"]));
    assert_eq!(render::get_marked_references(daemon, "Old_Db", "lib/Old/Db.php", 2), in_index(&["11 call"]));
    assert_eq!(
        render::get_marked_references(daemon, "render", "inc/helpers.php", 2),
        in_index(&["7 call", "10 attribute unconfirmed", "11 call"])
    );
}

#[test]
fn reports_php_calls_hierarchy_and_coverage() {
    let daemon = &mut start_with_files(PROJECT);
    assert_eq!(
        render::get_calls(daemon, "total", "src/Cart.php", 8),
        ["$this.log /src/Logs.php 4", "$this.rate.apply /src/Tax/Rate.php 4"]
    );
    let types = render::get_types(daemon);
    assert!(types.contains(&r"Cart: 4 bases=\Exception,Priced,Logs".into()), "{types:?}");
    assert_eq!(
        render::get_coverage(daemon, "src/Cart.php"),
        "partial test_files=tests/CartTest.php covered_symbols=Cart,total uncovered_symbols=create"
    );
}
