//! The MACs from which nodes that are listed by their UUID have asked to boot. Only a machine's
//! first request names its UUID.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::model::{Mac, MachineUuid};

const MAX_MACS_OF_A_NODE: usize = 16;

#[derive(Default)]
pub struct LearnedMacs(Mutex<BTreeMap<MachineUuid, Vec<Mac>>>);

impl LearnedMacs {
    pub fn add(&self, uuid: MachineUuid, mac: Mac) {
        let Ok(mut all) = self.0.lock() else { return };
        all.values_mut().for_each(|macs| macs.retain(|own| *own != mac));
        let macs = all.entry(uuid).or_default();
        macs.insert(0, mac);
        macs.truncate(MAX_MACS_OF_A_NODE);
    }

    pub fn uuid_of(&self, mac: Mac) -> Option<MachineUuid> {
        self.0.lock().ok()?.iter().find(|(_, macs)| macs.contains(&mac)).map(|(uuid, _)| *uuid)
    }
}
