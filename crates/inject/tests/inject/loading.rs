//! Getting the library in, and finding it again.

use crate::support::*;

#[test]
fn each_attach_calls_the_same_copy() {
    require!();
    let child = start("idle", &[]);
    for calls in 1..=3 {
        let report = attach(child.pid());
        assert_eq!((report.calls, report.pid), (calls, child.pid().into()));
    }
    finish(child);
}
