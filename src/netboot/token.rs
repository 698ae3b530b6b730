//! The secret part of a node's URLs.

use crate::secret::Secret;

/// 16 characters hold 80 bits. They keep the longest serial within the 64 characters that older
/// SMBIOS allows.
const TOKEN_LENGTH: usize = 16;
const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";

/// The part of a node's URLs that cannot be guessed.
#[derive(Clone)]
pub struct Token(Secret);

impl Token {
    pub fn new(secret: [u8; 32]) -> Self {
        let letters = secret[..TOKEN_LENGTH].iter().map(|byte| ALPHABET[usize::from(byte % 32)]);
        Self(Secret::new(letters.map(char::from).collect::<String>()))
    }

    /// Compares in constant time, so that the response time does not reveal the token.
    pub(super) fn is(&self, text: &str) -> bool {
        aws_lc_rs::constant_time::verify_slices_are_equal(self.expose().as_bytes(), text.as_bytes())
            .is_ok()
    }

    pub(super) fn expose(&self) -> &str {
        self.0.expose()
    }
}
