//! The definition of the language Ruby. Immutable; used on any thread.

mod imports;
mod preprocess;
mod rules;
mod scanner;

use super::{Language, Visibility, WordSet};
use crate::analysis::collect::Grammar;
use crate::sys::scanner_guard::guard_scanner;

static RUBY_GRAMMARS: [Grammar; 1] = [Grammar::new(&["rb", "rake", "gemspec"], || {
    guard_scanner::<scanner::RubyGrammar>(tree_sitter_ruby::LANGUAGE.into())
})];

pub static RUBY: Language = Language {
    name: "ruby",
    grammars: &RUBY_GRAMMARS,
    interpreters: &["ruby"],
    rules: &rules::RULES,
    resolve: imports::resolve,
    extract_imports: None,
    strip_qualifier: None,
    find_submodule: None,
    visibility: Visibility::Transitive,
    self_names: &["self"],
    super_names: &[],
    constructor: Some("initialize"),
    has_implicit_self: true,
    has_class_body_scope: false,
    has_explicit_exports: false,
    has_structural_interfaces: false,
    has_function_namespace: false,
    reopens_types: true,
    index_stems: &[],
    builtins: &BUILTINS,
};

static BUILTINS: WordSet = WordSet::new(
    "ArgumentError Array Class Complex Dir ENV File Float Hash IO Integer Kernel Marshal Math Module Object Proc \
     Process Range Rational Regexp RuntimeError StandardError String Struct Thread Time __FILE__ __LINE__ __dir__ \
     __method__ abort alias_method at_exit attr_accessor attr_reader attr_writer autoload binding block_given? \
     caller catch define_method eval exit extend fail format freeze gets include instance_variable_get \
     instance_variable_set is_a? lambda load loop module_function p pp prepend print printf private \
     private_constant proc protected public public_send puts raise rand require require_relative respond_to? send \
     sleep sprintf system throw warn",
);

static STANDARD_LIBRARY: WordSet = WordSet::new(
    "English abbrev base64 benchmark bigdecimal bundler cgi continuation coverage csv date delegate did_you_mean \
     digest drb erb error_highlight etc expect fcntl fiber fiddle fileutils find forwardable getoptlong io ipaddr \
     irb json kconv logger mkmf monitor mutex_m net nkf objspace observer open-uri open3 openssl optionparser \
     optparse ostruct pathname pp prettyprint prism pstore psych pty random rbconfig rdoc readline reline resolv \
     resolv-replace rinda ripper rubygems securerandom set shellwords singleton socket stringio strscan syslog \
     tempfile thread time timeout tmpdir tsort un uri weakref yaml zlib",
);
