//! Credentials for an Enterprise Factory.

use base64::prelude::*;

use crate::error::Result;
use crate::http::{self, header::HeaderValue};
use crate::secret::Secret;

const VARIABLE: &str = "TALOSIMG_FACTORY_AUTH";

pub fn from_env() -> Result<Option<HeaderValue>> {
    let header = |secret| http::secret_header(&authorization(&secret), VARIABLE);
    Secret::from_env(VARIABLE).map(header).transpose()
}

fn authorization(secret: &Secret) -> Secret {
    let text = secret.expose();
    let scheme = text.split_once(' ').map(|(scheme, _)| scheme.to_ascii_lowercase());
    Secret::new(match scheme.as_deref() {
        Some("basic" | "bearer") => text.into(),
        _ if text.contains(':') => format!("Basic {}", BASE64_STANDARD.encode(text)),
        _ => format!("Bearer {text}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_a_password_a_token_or_a_whole_header() {
        for (given, sent) in [
            ("me:p w", "Basic bWU6cCB3"),
            ("abc.def", "Bearer abc.def"),
            ("Bearer a:b", "Bearer a:b"),
            ("basic bWU6", "basic bWU6"),
        ] {
            assert_eq!(authorization(&Secret::new(given)).expose(), sent);
        }
    }
}
