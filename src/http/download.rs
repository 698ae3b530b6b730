//! Downloads a large body in chunks, and resumes after a broken connection if the server allows it.

use bytes::Bytes;
use reqwest::Response;

use super::header::{self, HeaderValue};
use super::{Cause, Client, Failure, HEADER_DEADLINE, Method, Request, StatusCode, next_chunk};

const MAX_RESUMES: u32 = 10;

pub struct Download {
    client: Client,
    request: Request,
    response: Response,
    size: Option<u64>,
    validator: Option<HeaderValue>,
    received: u64,
    resumes: u32,
}

impl Download {
    pub async fn start(client: &Client, request: &Request) -> Result<Self, Failure> {
        let response = client.open(request).await?;
        if response.status() != StatusCode::OK {
            return Err(request.fail(Cause::Invalid(format!("unexpected {}", response.status()))));
        }
        let request = request.clone().header_deadline(HEADER_DEADLINE);
        let size = match response.content_length() {
            // Without a length, a body ends when the connection does, so a truncated body would
            // look complete. Ask for the length with a HEAD request.
            None => announced_size(client, &request).await,
            size => size,
        };
        let validator = validator(&response);
        Ok(Self {
            client: client.clone(),
            request,
            response,
            size,
            validator,
            received: 0,
            resumes: 0,
        })
    }

    pub fn size(&self) -> Option<u64> {
        self.size
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            let cause = match next_chunk(&mut self.response).await {
                Ok(Some(chunk)) => {
                    self.received += chunk.len() as u64;
                    return Ok(Some(chunk));
                }
                Ok(None) => match self.size.filter(|&size| size != self.received) {
                    Some(size) => Cause::Lost(format!("got {} of {size} bytes", self.received)),
                    None => return Ok(None),
                },
                Err(cause) => cause,
            };
            self.response = self.resume().await.ok_or_else(|| self.request.fail(cause))?;
        }
    }

    /// Requests the rest of the body, and accepts it only if the file has not changed. The Factory
    /// itself ignores `Range`, but its CDN supports it.
    async fn resume(&mut self) -> Option<Response> {
        self.resumes += 1;
        let known = self.validator.clone().filter(|_| self.resumes <= MAX_RESUMES)?;
        let (from, size) = (self.received, self.size?);
        let range = HeaderValue::try_from(format!("bytes={from}-")).ok()?;
        let request =
            self.request.clone().header(header::RANGE, range).header(header::IF_RANGE, known);
        let response = self.client.open(&request).await.ok()?;
        let rest = format!("bytes {from}-{}/{size}", size.checked_sub(1)?);
        let continues = response.status() == StatusCode::PARTIAL_CONTENT
            && validator(&response) == self.validator
            && response.headers().get(header::CONTENT_RANGE).is_some_and(|range| *range == *rest);
        continues.then_some(response)
    }
}

fn validator(response: &Response) -> Option<HeaderValue> {
    let headers = response.headers();
    let strong = headers.get(header::ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"));
    strong.or_else(|| headers.get(header::LAST_MODIFIED)).cloned()
}

async fn announced_size(client: &Client, request: &Request) -> Option<u64> {
    let response = client.open(&Request { method: Method::HEAD, ..request.clone() }).await.ok()?;
    let size = response.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
    size.filter(|&size| size > 0)
}
