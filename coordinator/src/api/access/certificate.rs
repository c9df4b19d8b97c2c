//! The coordinator's certificate: making one, and answering TLS with it.

use std::{fs, sync::Arc};

use anyhow::{Context, Result, ensure};
use chrono::{Datelike, Utc};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, date_time_ymd,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use super::{Folder, create_private};

const YEARS: i32 = 10;
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// A certificate, its key and the authority that signed it, as PEM. The authority's own key is not
/// kept, so that trusting it in a browser lets nobody vouch for another site.
pub struct Issued {
    pub authority: String,
    certificate: String,
    key: String,
    pub host: String,
}

impl Issued {
    /// For `names`, the first of which goes into URLs, and for loopback.
    pub fn new(names: &[String]) -> Result<Issued> {
        let mut all: Vec<String> = Vec::new();
        for name in names.iter().map(|name| name.trim().trim_matches(['[', ']'])).chain(LOOPBACK) {
            ensure!(
                ServerName::try_from(name).is_ok(),
                "`{name}` is not a host name or an IP address; give it with no scheme or port"
            );
            let name = name.trim_end_matches('.').to_lowercase();
            if !all.contains(&name) {
                all.push(name);
            }
        }
        let host = if all[0].contains(':') { format!("[{}]", all[0]) } else { all[0].clone() };

        let id = hex::encode(rand::random::<[u8; 4]>());
        let mut authority = parameters(Vec::new(), &format!("primfleet authority {id}"))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut server = parameters(all, "primfleet coordinator")?;
        server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = server.signed_by(&key, &authority)?.pem();
        Ok(Issued { authority: authority.pem(), certificate, key: key.serialize_pem(), host })
    }

    pub fn save(&self, folder: &Folder) -> Result<()> {
        create_private(&folder.key(), &self.key)?;
        create_private(&folder.certificate(), &self.certificate)?;
        create_private(&folder.authority(), &self.authority)?;
        Ok(fs::write(folder.host(), format!("{}\n", self.host))?)
    }
}

fn parameters(names: Vec<String>, common_name: &str) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    // A day early, for nodes whose clocks are behind.
    let start = Utc::now() - chrono::Days::new(1);
    parameters.not_before = date_time_ymd(start.year(), start.month() as u8, start.day() as u8);
    parameters.not_after = date_time_ymd(start.year() + YEARS, start.month() as u8, 28);
    Ok(parameters)
}

/// Unlike tonic's own, it also agrees to HTTP/1.1, which is all that many scripts speak.
pub fn acceptor(folder: &Folder) -> Result<TlsAcceptor> {
    let (certificate, key) = (folder.certificate(), folder.key());
    let chain = CertificateDer::pem_file_iter(&certificate)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read the certificate {}", certificate.display()))?;
    let secret = PrivateKeyDer::from_pem_file(&key)
        .with_context(|| format!("cannot read the key {}", key.display()))?;
    #[allow(deprecated, reason = "ring is the provider that tonic uses too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, secret)
        .with_context(|| format!("cannot use {} with {}", certificate.display(), key.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
