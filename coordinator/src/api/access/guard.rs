//! The one place where a request is admitted or refused.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderName, StatusCode, header, request::Parts, uri::Authority},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use primfleet_model::format::shortened;
use tonic::{Status, codegen::Service};

use super::{
    Right,
    rights::{self, Need},
    tokens::{self, Tokens},
};
use crate::api::metrics::Counters;

/// Whom a listener serves.
pub enum Admission {
    /// Any program on this machine.
    Loopback,
    Tokens(Tokens),
    /// The holder of the token with this hash, with every right.
    Owner(String),
}

/// The services and the pages are routers apart, so that the right to see a page opens no method.
pub struct Guard {
    pub admission: Admission,
    pub services: Router,
    pub pages: Router,
    pub counters: Counters,
}

#[derive(Debug, thiserror::Error)]
enum AccessError {
    #[error("this coordinator answers no request that a web page makes")]
    Origin,
    #[error("a coordinator without tokens answers only to `localhost` or a loopback address")]
    Host,
    #[error("this coordinator needs a token: give --token-file, or set PRIMFLEET_TOKEN")]
    NoToken,
    #[error("the token is unknown or was revoked")]
    UnknownToken,
    #[error("this needs the {needed} right, and token `{name}` has the {held} right")]
    WrongRight { name: String, held: Right, needed: Right },
    #[error("no right covers this method; is the coordinator older than its client?")]
    Unlisted,
    #[error("the coordinator cannot read its tokens: see its log")]
    Unreadable,
}

/// Who made a request, as far as the coordinator can tell.
#[derive(Clone, Default)]
pub struct Caller {
    token: Option<String>,
}

impl Caller {
    pub fn of<T>(request: &tonic::Request<T>) -> Caller {
        request.extensions().get().cloned().unwrap_or_default()
    }

    /// For the record: the name that the caller gives, and that of its token, which it cannot choose.
    pub fn name(&self, given: &str) -> String {
        match (shortened(given, 100).as_str(), &self.token) {
            ("", None) => "an unnamed user".to_owned(),
            ("", Some(token)) => format!("token {token}"),
            (given, None) => given.to_owned(),
            (given, Some(token)) => format!("{given} (token {token})"),
        }
    }
}

impl Guard {
    pub fn into_router(self) -> Router {
        Router::new().fallback(handle).with_state(Arc::new(self))
    }

    /// Returns the name of the token, where there is one.
    fn admit(&self, request: &Parts, need: Option<Need>) -> Result<Option<String>, AccessError> {
        // A browser adds it to whatever a page posts or a script asks of another site, and never to
        // a link that is followed.
        if request.headers.contains_key(header::ORIGIN) {
            return Err(AccessError::Origin);
        }
        let token = || token(request).ok_or(AccessError::NoToken);
        let holder = match &self.admission {
            Admission::Loopback if names_loopback(request) => return Ok(None),
            Admission::Loopback => return Err(AccessError::Host),
            _ if need == Some(Need::Nothing) => return Ok(None),
            Admission::Owner(hash) if tokens::hash(&token()?) == *hash => return Ok(None),
            Admission::Owner(_) => None,
            Admission::Tokens(tokens) => tokens.holder(&token()?).map_err(|error| {
                tracing::error!("{error:#}");
                AccessError::Unreadable
            })?,
        };
        let holder = holder.ok_or(AccessError::UnknownToken)?;
        match need.ok_or(AccessError::Unlisted)? {
            Need::Right(needed) if !holder.right.includes(needed) => {
                Err(AccessError::WrongRight { name: holder.name, held: holder.right, needed })
            }
            _ => Ok(Some(holder.name)),
        }
    }
}

async fn handle(State(guard): State<Arc<Guard>>, request: Request) -> Response {
    let (mut request, body) = request.into_parts();
    // Only fixed text is logged and counted: a path is the caller's, and could hold a secret.
    let (router, method, need) = match (is_grpc(&request), rights::method(request.uri.path())) {
        (true, Some((method, need))) => (&guard.services, method, Some(need)),
        (true, None) => (&guard.services, "unlisted", None),
        (false, _) => (&guard.pages, "page", Some(rights::READER)),
    };
    match guard.admit(&request, need) {
        Ok(name) => {
            if name.is_some() && need == Some(Need::Right(Right::Submitter)) {
                tracing::info!(method, token = name, "admitted");
            }
            guard.counters.admitted(method);
            request.extensions.insert(Caller { token: name });
            request.headers.remove(header::AUTHORIZATION);
            let Ok(response) = router.clone().call(Request::from_parts(request, body)).await;
            response
        }
        Err(error) => {
            tracing::warn!(method, reason = error.to_string(), "refused");
            guard.counters.refused(method);
            if is_grpc(&request) { error.status().into_http::<Body>() } else { error.page() }
        }
    }
}

impl AccessError {
    fn status(&self) -> Status {
        match self {
            AccessError::NoToken | AccessError::UnknownToken => {
                Status::unauthenticated(self.to_string())
            }
            // Agents wait this out, where a refusal would end them.
            AccessError::Unreadable => Status::internal(self.to_string()),
            _ => Status::permission_denied(self.to_string()),
        }
    }

    fn page(&self) -> Response {
        match self {
            // A browser asks again only after a 401, so a token with the wrong right gets one too.
            AccessError::NoToken | AccessError::UnknownToken | AccessError::WrongRight { .. } => (
                StatusCode::UNAUTHORIZED,
                [(header::WWW_AUTHENTICATE, r#"Basic realm="primfleet""#)],
                "Sign in with any user name, and a reader's or submitter's token as the password.\n",
            )
                .into_response(),
            AccessError::Unreadable => {
                (StatusCode::INTERNAL_SERVER_ERROR, format!("{self}\n")).into_response()
            }
            _ => (StatusCode::FORBIDDEN, format!("{self}\n")).into_response(),
        }
    }
}

fn text(request: &Parts, name: HeaderName) -> Option<&str> {
    request.headers.get(name)?.to_str().ok()
}

fn is_grpc(request: &Parts) -> bool {
    text(request, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("application/grpc"))
}

/// A browser sends a saved password unasked, so that form opens pages only.
fn token(request: &Parts) -> Option<String> {
    let (scheme, value) = text(request, header::AUTHORIZATION)?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.trim().to_owned());
    }
    if !scheme.eq_ignore_ascii_case("basic") || is_grpc(request) {
        return None;
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
    Some(pair.split_once(':')?.1.trim().to_owned())
}

/// A site can point its own name at 127.0.0.1, and its pages could then read ours. Any port will
/// do, for the sake of SSH tunnels.
fn names_loopback(request: &Parts) -> bool {
    let from_header = || text(request, header::HOST)?.parse::<Authority>().ok();
    request.uri.authority().cloned().or_else(from_header).is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
