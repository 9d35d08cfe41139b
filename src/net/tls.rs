//! The TLS trust store, handshake and error messages. Runs on the connecting thread.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, ClientConnection, Error, RootCertStore};

use super::Stream;
use crate::text::strip_bom_bytes;
use crate::util::clock::local_now;

/// Builds a configuration that trusts the built-in roots, the system's store, `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub fn build_config() -> Arc<ClientConfig> {
    let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
    // `load_native_certs` would ignore the system's store once either variable is set.
    for directory in openssl_probe::candidate_cert_dirs() {
        roots.add_parsable_certificates(rustls_native_certs::load_certs_from_paths(None, Some(directory)).certs);
    }
    if let Some(file) = get_cert_file_path() {
        roots.add_parsable_certificates(read_certificates(&file));
    }
    for directory in std::env::split_paths(&std::env::var_os("SSL_CERT_DIR").unwrap_or_default()) {
        let Ok(entries) = std::fs::read_dir(directory) else { continue };
        for entry in entries.flatten() {
            if entry.path().is_file() {
                roots.add_parsable_certificates(read_certificates(&entry.path()));
            }
        }
    }
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is small and builds with a plain C compiler"
    )]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().expect("ring has the default versions of TLS");
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
}

fn get_cert_file_path() -> Option<PathBuf> {
    std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Reads the PEM certificates in `file`. Unlike the PEM parser, accepts a BOM.
fn read_certificates(file: &Path) -> Vec<CertificateDer<'static>> {
    let pem = std::fs::read(file).unwrap_or_default();
    let pem = strip_bom_bytes(&pem);
    CertificateDer::pem_slice_iter(pem).map_while(Result::ok).collect()
}

pub fn perform_handshake(stream: &mut Stream, config: &Arc<ClientConfig>, host: &str) -> io::Result<()> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    stream.start_tls(ClientConnection::new(config.clone(), name).map_err(io::Error::other)?)
}

/// Returns the cause and remedy of a TLS error, or `None` for any other error.
pub fn describe_error(error: &io::Error) -> Option<String> {
    use CertificateError::*;
    let with_clock_hint = |state| {
        let now = local_now().strftime("%Y-%m-%d %H:%M");
        format!("its certificate {state}. Check this machine's clock, which reads {now}.")
    };
    Some(match error.get_ref()?.downcast_ref()? {
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => with_clock_hint("has expired"),
        Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => with_clock_hint("is not valid yet"),
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "its certificate is for another host name. Check the host in --server.".into()
        }
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            let hint = match get_cert_file_path().filter(|file| read_certificates(file).is_empty()) {
                Some(file) => {
                    format!("No PEM certificate can be read from {}, the value of SSL_CERT_FILE", file.display())
                }
                None => "To trust a private CA, set SSL_CERT_FILE to its certificate".into(),
            };
            format!("its certificate is not signed by a trusted CA. {hint}.")
        }
        Error::InvalidCertificate(other) => {
            format!("its certificate is invalid ({other}). It must be signed by a trusted CA.")
        }
        Error::InvalidMessage(_) => "the response is not TLS. Check the scheme and port in --server.".into(),
        other => format!("TLS error: {other}."),
    })
}
