//! Reads and writes protobuf by field number. It shares no definition with talosimg's messages.

#[derive(Clone, Default)]
pub struct Writer(pub Vec<u8>);

impl AsRef<[u8]> for Writer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn message() -> Writer {
    Writer::default()
}

impl Writer {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn number(self, field: u64, value: impl Into<u64>) -> Self {
        self.varint(field << 3).varint(value.into())
    }

    /// Writes a length-delimited field: bytes, a string or a message.
    pub fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        let mut writer = self.varint(field << 3 | 2).varint(value.as_ref().len() as u64);
        writer.0.extend(value.as_ref());
        writer
    }

    pub fn each(self, field: u64, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |writer, value| writer.bytes(field, value))
    }
}

/// Each field as its number, its varint value, and its bytes if it is length-delimited.
pub struct Reader(Vec<(u64, u64, Vec<u8>)>);

impl Reader {
    pub fn new(mut rest: &[u8]) -> Self {
        fn varint(rest: &mut &[u8]) -> u64 {
            let length = rest.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
            let bytes = rest.split_off(..length).unwrap();
            bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7F))
        }
        let mut fields = Vec::new();
        while !rest.is_empty() {
            let (key, value) = (varint(&mut rest), varint(&mut rest));
            let length = if key & 7 == 2 { value as usize } else { 0 };
            fields.push((key >> 3, value, rest.split_off(..length).unwrap().to_vec()));
        }
        Self(fields)
    }

    pub fn number(&self, field: u64) -> u64 {
        self.0.iter().find(|entry| entry.0 == field).map_or(0, |entry| entry.1)
    }

    pub fn each(&self, field: u64) -> impl Iterator<Item = Self> {
        self.0.iter().filter(move |entry| entry.0 == field).map(|entry| Self::new(&entry.2))
    }

    /// The bytes of each occurrence of the field, one after another.
    pub fn joined(&self, field: u64) -> Vec<u8> {
        Vec::from_iter(self.0.iter().filter(|entry| entry.0 == field).map(|entry| &entry.2[..]))
            .concat()
    }

    pub fn text(&self, field: u64) -> String {
        let entry = self.0.iter().find(|entry| entry.0 == field);
        entry.map(|entry| String::from_utf8(entry.2.clone()).unwrap()).unwrap_or_default()
    }
}
