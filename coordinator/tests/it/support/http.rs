//! A coordinator with TLS and tokens, and plain HTTP requests to any coordinator.

use std::{fs, process::Command, sync::Arc};

use ureq::{
    http::{HeaderMap, Request},
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::{Process, Ran, Scratch};

pub const CA_FILE: &str = "primfleet-access/ca.pem";

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

fn token_file(name: &str) -> String {
    format!("primfleet-access/{name}.token")
}

impl Scratch {
    /// Sets up access in the data directory of [`Scratch::serve`].
    pub fn set_up_access(&self) -> Ran {
        self.run(&["access", "init", "fleet.invalid", "--data", "data"]).expect(0)
    }

    pub fn token(&self, name: &str) -> String {
        fs::read_to_string(self.path(&token_file(name))).unwrap().trim().to_owned()
    }

    /// A binary that trusts the coordinator at `url` and holds the token called `name`.
    pub fn command_as(&self, name: &str, url: &str, binary: &str, args: &[&str]) -> Command {
        let mut command = self.command(binary, args);
        command.env("PRIMFLEET_COORDINATOR", url).env("PRIMFLEET_CA_FILE", CA_FILE);
        command.env("PRIMFLEET_TOKEN", self.token(name));
        command
    }

    pub fn run_as(&self, name: &str, url: &str, args: &[&str]) -> Ran {
        Ran::of(&mut self.command_as(name, url, "coordinator", args))
    }

    /// An agent with the agents' token. `log` is its `RUST_LOG`.
    pub fn trusted_agent(&self, url: &str, log: &str) -> Process {
        let args = ["--data", "agent", "--toolchain-command", "echo test"];
        let mut command = self.command_as("agent", url, "agent", &args);
        self.spawn("agent.log", command.env("RUST_LOG", log))
    }

    pub fn get(&self, url: &str, headers: &[(&str, &str)]) -> Reply {
        self.request("GET", url, headers)
    }

    /// Sends an HTTP/1.1 request with no body.
    #[allow(deprecated, reason = "ring is the provider that tonic uses too")]
    pub fn request(&self, method: &str, url: &str, headers: &[(&str, &str)]) -> Reply {
        let authority = fs::read(self.path(CA_FILE)).ok();
        let authority = authority.map(|pem| Certificate::from_pem(&pem).unwrap());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(RootCerts::new_with_certs(authority.as_slice()));
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let client = config.tls_config(tls.build()).build().new_agent();
        let mut request = Request::builder().method(method).uri(url);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let (head, mut body) = client.run(request.body(()).unwrap()).unwrap().into_parts();
        let body = String::from_utf8_lossy(&body.read_to_vec().unwrap()).into_owned();
        Reply { status: head.status.as_u16(), headers: head.headers, body }
    }
}

impl Reply {
    #[track_caller]
    pub fn expect(self, status: u16) -> Reply {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Reply {
        assert!(self.body.contains(text), "no {text:?} in {}", self.body);
        self
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}
