//! The service: its instances, the connections to them, and the forwarding of one request.

pub(super) mod body;
pub(super) mod forward;
pub(super) mod instances;
pub(super) mod link;
