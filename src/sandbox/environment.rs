//! Decides which environment variables are credentials. Pure functions.

use std::ffi::{OsStr, OsString};

use crate::text::secrets::{is_credential, list_secret_forms};

pub fn get_variable<'a>(variables: &'a [(OsString, OsString)], name: &str) -> Option<&'a OsStr> {
    variables.iter().find(|(candidate, _)| candidate == name).map(|(_, value)| value.as_os_str())
}

/// Whether the variable is a credential. A URL with a password is not: commands need it, so it is masked instead.
pub fn is_withheld_variable(name: &OsStr, value: &OsStr) -> bool {
    let (name, value) = (name.to_string_lossy().to_ascii_uppercase(), value.to_string_lossy());
    // Git fails if one of its numbered settings has no key.
    !name.starts_with("GIT_CONFIG_")
        && (name.contains("_SECRET")
            || name.contains("PASSWORD")
            || is_credential(&name, if value.contains("://") { "" } else { &value }))
}

/// Lists the texts to mask for the URLs in `text`. The password alone is masked only for a proxy: that of a local
/// database is often an ordinary word.
pub fn list_url_secrets(text: &str, is_proxy: bool) -> Vec<String> {
    let mut secrets = Vec::new();
    // The URL of a proxy can omit its scheme.
    for after_scheme in text.split("://").skip(usize::from(!is_proxy || text.contains("://"))) {
        let authority = after_scheme.split(['/', ' ', '\n', '"']).next().unwrap_or_default();
        if let Some((user_info, _)) = authority.rsplit_once('@')
            && user_info.contains(':')
        {
            secrets.push(user_info.to_owned());
            if is_proxy {
                secrets.extend(
                    list_secret_forms(&format!("http://{user_info}@")).into_iter().filter(|form| !form.contains("://")),
                );
            }
        }
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_withheld_and_other_variables_are_not() {
        let is_withheld = |name: &str, value: &str| is_withheld_variable(name.as_ref(), value.as_ref());
        let credentials =
            "GITHUB_TOKEN AWS_SECRET_ACCESS_KEY OPENAI_API_KEY PGPASSWORD MYSQL_PWD npm_config__authToken";
        for name in credentials.split(' ') {
            assert!(is_withheld(name, "value"), "{name}");
        }
        for name in "PATH PWD SSH_AUTH_SOCK GIT_CONFIG_KEY_0 TOKENIZERS_PARALLELISM KEYMAP GIT_AUTHOR_NAME".split(' ') {
            assert!(!is_withheld(name, "value"), "{name}");
        }
        assert!(is_withheld("GH", "ghp_0123456789abcdef") && !is_withheld("https_proxy", "http://user:secret@proxy"));
    }

    #[test]
    fn password_alone_is_masked_only_for_proxy() {
        assert_eq!(list_url_secrets("user:p%40ssword@proxy:3128", true), ["user:p%40ssword", "p%40ssword", "p@ssword"]);
        assert_eq!(list_url_secrets("postgres://app:postgres@localhost/db", false), ["app:postgres"]);
        assert!(list_url_secrets("http://proxy:3128/a:b@c", true).is_empty());
    }
}
