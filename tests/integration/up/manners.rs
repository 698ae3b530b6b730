//! What the cluster commands share with all others: limits, and how text is printed.

use super::{Site, UP};

#[test]
fn a_low_soft_limit_on_open_files_does_not_stop_a_cluster() {
    let site = Site::booted(1, 15);
    site.shell(&format!("ulimit -S -n 20; exec \"$0\" {UP}")).succeeds();
}
