//! The definition of the language PHP. Immutable; used on any thread.

mod composer;
mod definitions;
mod imports;
mod includes;
mod rules;

use super::{Language, Visibility, WordSet};
use crate::analysis::collect::Grammar;

const EXTENSIONS: &[&str] = &["php", "phtml"];

static PHP_GRAMMARS: [Grammar; 1] =
    [Grammar::new(EXTENSIONS, || tree_sitter_php::LANGUAGE_PHP.into()).with_prologue("<?php\n")];

pub static PHP: Language = Language {
    name: "php",
    grammars: &PHP_GRAMMARS,
    interpreters: &["php"],
    rules: &rules::RULES,
    resolve: imports::resolve,
    extract_imports: None,
    strip_qualifier: Some(|symbol| symbol.rsplit(['\\', ':', '>', '.', '#', '$']).next().unwrap_or(symbol)),
    find_submodule: None,
    visibility: Visibility::Qualified,
    self_names: &["this", "self", "static"],
    super_names: &["parent"],
    constructor: Some("__construct"),
    has_implicit_self: false,
    has_class_body_scope: false,
    has_structural_interfaces: false,
    has_function_namespace: true,
    has_explicit_exports: false,
    reopens_types: false,
    index_stems: &[],
    builtins: &BUILTINS,
};

/// The commonly used classes and functions of PHP and its bundled extensions.
static BUILTINS: WordSet = WordSet::new(
    "ArgumentCountError ArithmeticError ArrayAccess ArrayIterator ArrayObject Attribute BackedEnum \
     BadFunctionCallException BadMethodCallException Closure Countable DOMDocument DOMElement DOMNode DOMXPath \
     DateInterval DatePeriod DateTime DateTimeImmutable DateTimeInterface DateTimeZone Deprecated DirectoryIterator \
     DomainException Error ErrorException Exception Fiber FilesystemIterator Generator InvalidArgumentException \
     Iterator IteratorAggregate JsonException JsonSerializable LengthException LogicException NoDiscard \
     OutOfBoundsException OutOfRangeException OverflowException Override PDO PDOException PDOStatement RangeException \
     RecursiveDirectoryIterator RecursiveIteratorIterator ReflectionClass ReflectionException ReflectionFunction \
     ReflectionMethod ReflectionNamedType ReflectionObject ReflectionParameter ReflectionProperty RuntimeException \
     SensitiveParameter Serializable SimpleXMLElement SplFileInfo SplFileObject SplObjectStorage SplQueue SplStack \
     Stringable Throwable Traversable TypeError UnderflowException UnexpectedValueException UnitEnum ValueError \
     WeakMap WeakReference abs array_all array_any array_chunk array_column array_combine array_diff array_diff_key \
     array_fill array_fill_keys array_filter array_find array_first array_flip array_intersect array_intersect_key \
     array_is_list array_key_exists array_key_first array_key_last array_keys array_last array_map array_merge \
     array_pad array_pop array_push array_reduce array_replace array_reverse array_search array_shift array_slice \
     array_splice array_sum array_unique array_unshift array_values array_walk arsort asort assert base64_decode \
     base64_encode basename bin2hex call_user_func call_user_func_array ceil chmod chr class_exists compact constant \
     copy count ctype_alpha ctype_digit current date define defined die dirname empty end error_log eval exit explode \
     extension_loaded extract fclose feof fgets file file_exists file_get_contents file_put_contents filter_var \
     floatval floor fopen fprintf fread func_get_args func_num_args function_exists fwrite get_class get_debug_type \
     get_object_vars getenv gettype glob hash header htmlentities htmlspecialchars http_build_query implode in_array \
     ini_get ini_set intdiv interface_exists intval is_a is_array is_bool is_callable is_dir is_file is_float is_int \
     is_iterable is_null is_numeric is_object is_readable is_resource is_scalar is_string is_subclass_of is_writable \
     isset iterator_to_array join json_decode json_encode key krsort ksort lcfirst ltrim max mb_strlen mb_strtolower \
     mb_strtoupper mb_substr md5 method_exists microtime min mkdir mt_rand next number_format ob_get_clean ob_start \
     ord parse_str parse_url pathinfo pow preg_match preg_match_all preg_quote preg_replace preg_replace_callback \
     preg_split print_r printf property_exists rand random_bytes random_int range rawurlencode realpath rename reset \
     rmdir round rsort rtrim serialize session_start sha1 sleep sort spl_autoload_register spl_object_id sprintf sqrt \
     stdClass str_contains str_ends_with str_pad str_repeat str_replace str_split str_starts_with strcasecmp strcmp \
     strip_tags stripos strlen strncmp strpos strrpos strstr strtolower strtotime strtoupper strtr strval substr \
     substr_count substr_replace time trigger_error trim uasort ucfirst ucwords uksort uniqid unlink unserialize \
     urldecode urlencode usleep usort var_dump var_export version_compare vsprintf",
);

/// The functions of PHP and WordPress that take the name of a function as a string.
static CALLBACK_FUNCTIONS: WordSet = WordSet::new(
    "add_action add_filter array_filter array_map array_reduce array_walk call_user_func call_user_func_array \
     function_exists is_callable method_exists ob_start preg_replace_callback register_shutdown_function \
     remove_action remove_filter set_error_handler set_exception_handler spl_autoload_register uasort uksort usort",
);
