//! How a client reaches a coordinator: TLS, the token and keep-alives.

use std::{env, fs, net::IpAddr, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{self, Certificate, Channel, ClientTlsConfig, Uri},
};

/// Holds a token. Every variable whose name begins so is kept from builds and runners.
pub const TOKEN_VARIABLE: &str = "PRIMFLEET_TOKEN";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// The credentials for a coordinator.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Endpoint {
    /// A file that holds the access token; otherwise PRIMFLEET_TOKEN is used
    #[arg(long, value_name = "FILE", env = "PRIMFLEET_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// The certificate authority of an https coordinator, if the system does not trust it
    #[arg(long, value_name = "FILE", env = "PRIMFLEET_CA_FILE")]
    pub ca_file: Option<PathBuf>,
}

/// A cloneable gRPC channel that connects when first used, and again after a failure.
pub type Connection = InterceptedService<Channel, Bearer>;

/// Adds the token, if there is one, to each request.
#[derive(Clone, Debug)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

impl Endpoint {
    /// A connection to `url`, which is `http://` if it names no scheme. Call it inside a Tokio
    /// runtime. It refuses to send a token in clear text to any address but loopback.
    pub fn channel(&self, url: &str) -> anyhow::Result<Connection> {
        self.channel_with_token(url, self.token()?)
    }

    /// As [`Endpoint::channel`], with a token that is in no file or variable.
    pub fn channel_with_token(
        &self,
        url: &str,
        token: Option<String>,
    ) -> anyhow::Result<Connection> {
        let url = url.trim();
        ensure!(!url.contains('@'), "a coordinator's URL takes no password: use --token-file");
        let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let uri: Uri = full.parse().with_context(|| format!("`{url}` is not a URL"))?;
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let mut endpoint = transport::Endpoint::from(uri.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        match uri.scheme_str() {
            Some("https") => {
                let tls = self.tls()?.domain_name(host);
                endpoint = endpoint.tls_config(tls).context("cannot set up TLS")?;
            }
            Some("http") => ensure!(
                token.is_none() || is_loopback(host),
                "refusing to send a token in clear text to {host}: use https://"
            ),
            _ => bail!("`{url}` must begin with http:// or https://"),
        }
        let bearer = token.as_deref().map(header).transpose()?;
        Ok(InterceptedService::new(endpoint.connect_lazy(), Bearer(bearer)))
    }

    pub fn token(&self) -> anyhow::Result<Option<String>> {
        let Some(path) = &self.token_file else {
            let token = env::var(TOKEN_VARIABLE).unwrap_or_default();
            return Ok(Some(token.trim().to_owned()).filter(|token| !token.is_empty()));
        };
        let text = fs::read_to_string(path)
            .with_context(|| format!("cannot read the token file {}", path.display()))?;
        let token = text.trim_start_matches('\u{feff}').trim();
        ensure!(!token.is_empty(), "the token file {} is empty", path.display());
        Ok(Some(token.to_owned()))
    }

    fn tls(&self) -> anyhow::Result<ClientTlsConfig> {
        let Some(path) = &self.ca_file else {
            return Ok(ClientTlsConfig::new().with_native_roots());
        };
        let pem = fs::read_to_string(path)
            .with_context(|| format!("cannot read the certificate {}", path.display()))?;
        let start = pem.find("-----BEGIN CERTIFICATE-----");
        let start =
            start.with_context(|| format!("{} holds no PEM certificate", path.display()))?;
        Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&pem[start..])))
    }
}

fn header(token: &str) -> anyhow::Result<AsciiMetadataValue> {
    ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "a token is one word of ASCII");
    let mut value: AsciiMetadataValue = format!("Bearer {token}").parse()?;
    value.set_sensitive(true);
    Ok(value)
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_token(text: &str) -> (tempfile::NamedTempFile, Endpoint) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let endpoint = Endpoint { token_file: Some(file.path().into()), ca_file: None };
        (file, endpoint)
    }

    /// Channels are lazy and no request is made, so nothing here is dialled.
    #[tokio::test]
    async fn a_token_goes_in_clear_text_only_to_loopback() {
        let (_file, endpoint) = with_token("secret");
        for url in ["http://127.0.0.1:1", "localhost:1", "http://[::1]:1"] {
            assert!(endpoint.channel(url).is_ok(), "{url}");
        }
        for url in ["http://fleet.invalid:1", "fleet.invalid:1", "http://localhost.invalid:1"] {
            let error = endpoint.channel(url).unwrap_err().to_string();
            assert!(error.contains("clear text"), "{error}");
        }
    }

    #[tokio::test]
    async fn a_token_is_never_printed() {
        let (_file, endpoint) = with_token("secret");
        assert!(!format!("{:?}", Bearer(Some(header("secret").unwrap()))).contains("secret"));
        let error = endpoint.channel("http://me:secret@127.0.0.1:1").unwrap_err();
        assert!(!format!("{error:#}").contains("secret"));
    }

    #[test]
    fn a_token_file_may_have_a_mark_and_a_line_ending() {
        assert_eq!(with_token("\u{feff}secret\r\n").1.token().unwrap().as_deref(), Some("secret"));
        assert!(with_token("\n").1.token().unwrap_err().to_string().contains("is empty"));
    }
}
