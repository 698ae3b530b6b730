//! STS, the SSO portal and the metadata services. Each gives a key that names where it came from.

use serde_json::json;

use super::{Parameters, Request, Response, element};

const EXPIRATION: &str = "2099-01-01T00:00:00Z";

fn sts(action: &str, parameters: &Parameters, caller: &str) -> Response {
    let role = parameters["RoleArn"].rsplit('/').next().unwrap();
    let source = match parameters.get("WebIdentityToken") {
        Some(token) if token == "good-oidc-token" => "OIDC",
        None if caller.starts_with('A') && role != "forbidden" => caller,
        _ => {
            return Response::new(
                403,
                element("ErrorResponse", element("Error", element("Code", "AccessDenied"))),
            );
        }
    };
    let keys = [
        ("AccessKeyId", &*format!("ASIA{role}_{source}")),
        ("SecretAccessKey", "temporary-secret"),
        ("SessionToken", "token"),
        ("Expiration", EXPIRATION),
    ];
    let credentials =
        element("Credentials", keys.map(|(name, value)| element(name, value)).concat());
    Response::new(
        200,
        element(&format!("{action}Response"), element(&format!("{action}Result"), credentials)),
    )
}

/// None for a call to any other service.
pub fn respond(request: &Request, parameters: &Parameters, caller: &str) -> Option<Response> {
    if let Some(action) = parameters.get("Action").filter(|own| own.starts_with("AssumeRole")) {
        return Some(sts(action, parameters, caller));
    }
    let of_machine = |key: &str| {
        let keys = json!({"Code": "Success", "AccessKeyId": key, "SecretAccessKey": "temporary-secret", "Token": "token", "Expiration": EXPIRATION});
        Response::json(200, &keys)
    };
    Some(match &*request.path {
        "/sso" if request.header("x-amz-sso_bearer_token") == Some("good-sso-token") => {
            let keys = json!({"accessKeyId": "ASIASSO", "secretAccessKey": "temporary-secret", "sessionToken": "token", "expiration": 4_000_000_000_000u64});
            Response::json(200, &json!({"roleCredentials": keys}))
        }
        "/sso" => Response::new(401, ""),
        "/container" => of_machine("ASIACONTAINER"),
        "/latest/api/token" => Response::new(200, "metadata-token"),
        "/latest/meta-data/iam/security-credentials/" => Response::new(200, "node"),
        "/latest/meta-data/iam/security-credentials/node" => of_machine("ASIAINSTANCE"),
        _ => return None,
    })
}
