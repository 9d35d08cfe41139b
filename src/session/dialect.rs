//! The parts of the wrapper script that differ between shells. Constants only; used on any thread.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// dash, BusyBox ash and any other POSIX shell.
    Posix = 0,
    Bash = 1,
    Zsh = 2,
}

/// Shell text for the placeholders of `wrapper.sh`.
pub struct Fragments {
    /// The prefix that bypasses functions. In a POSIX shell it also keeps an error from aborting the script.
    pub builtin: &'static str,
    /// Removes a function that shadows `builtin`. It is the only function of the user's that is ever removed.
    pub unshadow_builtin: &'static str,
    pub suspend_aliases: &'static str,
    pub resume_aliases: &'static str,
    /// Arranges that `__k_finish` runs after an interrupt.
    pub install_hook: &'static str,
    pub remove_hook: &'static str,
    /// Consumes the terminal input that the command left unread.
    pub discard_input: &'static str,
}

/// Sets `__k` to the dialect's number and `__k_builtin` to its prefix. It tests builtins, because
/// a command can set `BASH_VERSION` or `ZSH_VERSION`.
pub const DETECTION_SCRIPT: &str = r"\unset -f builtin 2>/dev/null || __k=0
__k=0 __k_builtin=command
\builtin shopt >/dev/null 2>&1 && __k=1 __k_builtin=builtin
\builtin unsetopt >/dev/null 2>&1 && __k=2 __k_builtin=builtin
\builtin : 2>/dev/null || \unset -f command
";

/// Reserved words and special builtins take precedence over aliases and functions here.
const POSIX: Fragments = Fragments {
    builtin: r"\command",
    unshadow_builtin: r"\unset -f command",
    suspend_aliases: r"\unset -f command",
    resume_aliases: "",
    // These shells have no prompt hook, but abort the command on a second SIGINT that comes from their trap.
    install_hook: r#"\trap '{ \trap - INT; \__k_return 130 || \__k_finish; \command kill -INT "$$"; } 2>/dev/null' INT"#,
    remove_hook: r"\trap - INT",
    // dash has no `read -t`, and relies on the runtime's flush of the terminal.
    discard_input: r"while \command read -t 0 && \command read -r __k_line; do \:; done </dev/tty",
};

const BASH: Fragments = Fragments {
    builtin: r"\builtin",
    // In POSIX mode, `unset` takes precedence over a function of that name.
    unshadow_builtin: r"__k_line=; \builtin eval __k_line=1 >&2 || __k_line=
        case $__k_line in '') POSIXLY_CORRECT=1; \unset -f builtin; \unset POSIXLY_CORRECT ;; esac",
    suspend_aliases: r"\builtin shopt -q expand_aliases && __k_aliases=-s || __k_aliases=-u; \builtin shopt -u expand_aliases",
    resume_aliases: r#"\builtin shopt "$__k_aliases" expand_aliases"#,
    // `eval` contains the error if the variable is read-only.
    install_hook: r#"case ${PROMPT_COMMAND-} in
        *__k_finish*) ;;
        *) __k_line='\builtin eval "${__k_running:+__k_finish}"'
           \builtin eval 'PROMPT_COMMAND="$__k_line
${PROMPT_COMMAND-}"' ;;
        esac"#,
    remove_hook: "",
    discard_input: r"while \builtin read -t 0 && \builtin read -r __k_line; do \builtin :; done </dev/tty",
};

const ZSH: Fragments = Fragments {
    builtin: r"\builtin",
    unshadow_builtin: r"__k_line=; \builtin eval __k_line=1 >&2 || __k_line=
        case $__k_line in '') \unfunction builtin || __k_line=; \unset -f builtin || __k_line= ;; esac",
    suspend_aliases: r"__k_aliases=${options[aliases]-on}; \builtin \setopt \noaliases",
    resume_aliases: r"case $__k_aliases in on) \builtin setopt aliases ;; esac",
    // `wait` ignores an interrupt that is not trapped.
    install_hook: r"\builtin unsetopt prompt_sp
        \builtin eval 'precmd_functions=(__k_finish ${${precmd_functions[@]-}:#__k_finish})'
        \builtin typeset -f TRAPINT >&2 || TRAPINT() { { \builtin return 130; } 2>/dev/null; }",
    remove_hook: "",
    discard_input: r"while \builtin read -t 0 -r __k_line; do \builtin :; done </dev/tty",
};

impl Dialect {
    pub const ALL: [Self; 3] = [Self::Posix, Self::Bash, Self::Zsh];

    pub fn from_number(number: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|dialect| *dialect as i32 == number)
    }

    /// Returns `None` if `name` is not a POSIX shell.
    pub fn from_program_name(name: &str) -> Option<Self> {
        match name {
            "bash" => Some(Self::Bash),
            "zsh" => Some(Self::Zsh),
            "sh" | "dash" | "ash" | "ksh" | "mksh" => Some(Self::Posix),
            _ => None,
        }
    }

    pub fn fragments(self) -> &'static Fragments {
        match self {
            Self::Posix => &POSIX,
            Self::Bash => &BASH,
            Self::Zsh => &ZSH,
        }
    }

    /// The command that sources a file, whatever functions and aliases exist.
    pub fn source_command(self) -> &'static str {
        match self {
            Self::Posix => r"\.",
            Self::Bash | Self::Zsh => r"\builtin .",
        }
    }
}
