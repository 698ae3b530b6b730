//! The database file of the stand-in etcd. Its header is that of a real one, and its data is JSON.

use std::sync::Mutex;

use super::control_plane::Snapshot;
use super::etcd::with_checksum;
use super::stand_in_api::Store;

const PAGE: usize = 4096;

/// The data ends with the Kubernetes CA, in the form in which a real API server stores it.
pub fn of(store: &Store, authority: &str) -> Vec<u8> {
    let contents = [&store.nodes, &store.objects].map(|own| own.lock().unwrap().clone());
    let data = format!("{}\n\x0a\x0eclient-ca-file\x12{authority}", serde_json::json!(contents));
    let mut file = [&[0; PAGE], data.as_bytes()].concat();
    let pages = file.len().div_ceil(PAGE);
    file.resize(pages * PAGE, 0);
    for (offset, number) in [(16, 0xED0C_DAED), (24, PAGE as u32), (56, pages as u32)] {
        file[offset..offset + 4].copy_from_slice(&number.to_le_bytes());
    }
    file
}

/// None if the snapshot is damaged.
pub fn restore(Snapshot { bytes, checks_hash }: &Snapshot) -> Option<Store> {
    let file = &bytes[..bytes.len() / PAGE * PAGE];
    (!checks_hash || with_checksum(file) == *bytes).then_some(())?;
    let data = file.get(PAGE..)?.split(|byte| *byte == b'\n').next()?;
    let [nodes, objects] =
        serde_json::from_slice::<[_; 2]>(data).ok()?.map(|own| Mutex::new(own).into());
    Some(Store { nodes, objects })
}
