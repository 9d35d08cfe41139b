//! Generates certificates for the mock servers.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

/// Returns a new CA certificate as PEM, and a server configuration whose certificate for 127.0.0.1 and localhost is
/// signed by that CA.
pub fn create_private_ca() -> (String, Arc<ServerConfig>) {
    create_private_ca_with(|_| ())
}

/// Like [`create_private_ca`]. `adjust` modifies the server certificate before it is signed.
pub fn create_private_ca_with(adjust: impl FnOnce(&mut CertificateParams)) -> (String, Arc<ServerConfig>) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let names = ["127.0.0.1".to_owned(), "localhost".to_owned()];
    let mut params = CertificateParams::new(names).unwrap();
    adjust(&mut params);
    let certificate = params.signed_by(&key, &authority).unwrap();
    #[expect(deprecated, reason = "it selects ring, the only compiled provider")]
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    (authority.pem(), Arc::new(config.unwrap()))
}
