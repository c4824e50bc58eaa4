//! Record layouts, the control block and the shared-memory ring.
