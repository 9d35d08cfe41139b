# The template of the script that a shell sources for each tracked command. `wrapper.rs` fills in the placeholders,
# once for each dialect, and appends a random suffix to every `__k`.
#
# Aliases cannot affect it: the first line suspends them, and the rest is parsed as one compound command. Functions
# cannot: every command is prefixed with @BUILTIN@. Variables cannot: every expansion is quoted, and the code after
# the command reads nothing that was set before it.
@SUSPEND_ALIASES@
{
  {
    case ${__k_shell-} in
      "$$ @DIALECT@") ;;
      *)
        __k_shell="$$ @DIALECT@" __k_status=0 __k_trace= __k_begun=
        @BUILTIN@ unset __k
        @INITIALIZE_VARIABLES@
        @BUILTIN@ trap '{ \__k_exit; } 2>/dev/null' EXIT
        ;;
    esac
    __k=@WRAPPER_PATH@ __k_builtin=@BUILTIN@
    __k_return() { @BUILTIN@ return "$1"; }
    # $1 is the command's sequence number, and $2 is 1 if the runtime must acknowledge the start marker.
    __k_begin() {
      case ${__k_begun-} in "$1") @BUILTIN@ return 1 ;; esac
      __k_begun=$1 __k_running=1
      @BUILTIN@ printf '\036@NONCE@S@DIALECT@;\037' >/dev/tty
      case $2 in 1) @BUILTIN@ read -r __k_line <@HANDSHAKE_PATH@ ;; esac
      @BUILTIN@ return 0
    }
    __k_exit() {
      __k_code=$?
      case $- in
        *e*) @BUILTIN@ printf '\036@NONCE@X%s;%s\037' "$__k_code" "${PWD-}" >/dev/tty ;;
        *) @BUILTIN@ printf '\036@NONCE@Q0;\037' >/dev/tty ;;
      esac
    }
    # An interrupt or a fatal error skips the last line of this script. A hook then calls this function.
    __k_finish() { { __k_code=$?; case ${__k_running-} in 1) @REPORT_END@ ;; esac; } 2>/dev/null; }
    @INSTALL_HOOK@
    @RESUME_ALIASES@
  } 2>/dev/null
  # The code is repeated because zsh undoes `set +x` when a function returns, and the command may unset the function.
  @BUILTIN@ . @COMMAND_PATH@; { __k_code=$?; @REPORT_END@; } 2>/dev/null
}
