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
use tonic::{Status, codegen::Service};

use super::{
    Right,
    rights::{self, Need},
    tokens::{self, Tokens},
};
use crate::metrics::Counters;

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
enum Denial {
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

impl Guard {
    pub fn into_router(self) -> Router {
        Router::new().fallback(handle).with_state(Arc::new(self))
    }

    /// Returns the name of the token, where there is one.
    fn admit(&self, request: &Parts, need: Option<Need>) -> Result<Option<String>, Denial> {
        // A browser adds it to whatever a page posts or a script asks of another site, and never to
        // a link that is followed.
        if request.headers.contains_key(header::ORIGIN) {
            return Err(Denial::Origin);
        }
        let token = || token(request).ok_or(Denial::NoToken);
        let holder = match &self.admission {
            Admission::Loopback if names_loopback(request) => return Ok(None),
            Admission::Loopback => return Err(Denial::Host),
            _ if need == Some(Need::Nothing) => return Ok(None),
            Admission::Owner(hash) if tokens::hash(&token()?) == *hash => return Ok(None),
            Admission::Owner(_) => None,
            Admission::Tokens(tokens) => tokens.holder(&token()?).map_err(|error| {
                tracing::error!("{error:#}");
                Denial::Unreadable
            })?,
        };
        let holder = holder.ok_or(Denial::UnknownToken)?;
        match need.ok_or(Denial::Unlisted)? {
            Need::Right(needed) if !holder.right.includes(needed) => {
                Err(Denial::WrongRight { name: holder.name, held: holder.right, needed })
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
            request.headers.remove(header::AUTHORIZATION);
            let Ok(response) = router.clone().call(Request::from_parts(request, body)).await;
            response
        }
        Err(denial) => {
            tracing::warn!(method, reason = denial.to_string(), "refused");
            guard.counters.refused(method);
            if is_grpc(&request) { denial.status().into_http::<Body>() } else { denial.page() }
        }
    }
}

impl Denial {
    fn status(&self) -> Status {
        match self {
            Denial::NoToken | Denial::UnknownToken => Status::unauthenticated(self.to_string()),
            // Agents wait this out, where a refusal would end them.
            Denial::Unreadable => Status::internal(self.to_string()),
            _ => Status::permission_denied(self.to_string()),
        }
    }

    fn page(&self) -> Response {
        match self {
            // A browser asks again only after a 401, so a token with the wrong right gets one too.
            Denial::NoToken | Denial::UnknownToken | Denial::WrongRight { .. } => (
                StatusCode::UNAUTHORIZED,
                [(header::WWW_AUTHENTICATE, r#"Basic realm="primfleet""#)],
                "Sign in with any user name, and a reader's or submitter's token as the password.\n",
            )
                .into_response(),
            Denial::Unreadable => {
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
