//! Who may connect, what they may then do, and the hooks that observe or change messages.

pub mod acl;
mod addresses;
pub mod api;
mod attempt;
pub mod bans;
mod certificate;
mod chain;
pub mod credentials;
mod filter_set;
pub mod hooks;
pub mod http;
pub mod jwt;
mod limits;
mod observers;
pub mod password;
mod pool;
mod presume;
mod redact;
mod review;
pub mod scram;
mod settings;
mod steps;
mod users;

pub use addresses::{AddressLimit, AddressPermit};
pub use attempt::{Admission, Attempt, LoginOutcome};
pub use chain::AuthChain;
pub use limits::{ClientLimits, OverRate};
pub use observers::{ObserverEvent, ObserverThreads, Observers, PreparedEvents};
pub use pool::HookPool;
pub use presume::{AbsentClient, Presumed, presume};
pub use review::{ClientIdentity, Grants, Revocable};
pub use settings::{
    AclSettings, AuthSettings, BuiltinLink, HookSettings, LinkError, LinkSettings, Mode,
    SessionOwner,
};
pub use users::Users;
