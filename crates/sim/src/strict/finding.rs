//! What strict mode reports.

use std::fmt;

/// A broken rule. The fault that carries it says where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub rule: Rule,
    pub text: String,
    /// The instruction that set the trap, such as the load that is still in flight.
    pub earlier: Option<Place>,
}

/// An instruction in a loaded kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub pc: u64,
    pub disassembly: String,
    /// Whether a tool put it into a rewritten kernel.
    pub in_tool: bool,
    /// The file and line, once [`Fault::add_sources`](crate::Fault::add_sources) has given them.
    pub source: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Launch,
    Allocation,
    Undefined,
    PendingLoad,
    WaitStates,
    StaleVccz,
    XnackClause,
    Memory,
    Execution,
    Deadlock,
    Transparency,
}

impl Rule {
    pub fn name(self) -> &'static str {
        match self {
            Rule::Launch => "launch",
            Rule::Allocation => "allocation",
            Rule::Undefined => "undefined",
            Rule::PendingLoad => "pending-load",
            Rule::WaitStates => "wait-states",
            Rule::StaleVccz => "stale-vccz",
            Rule::XnackClause => "xnack-clause",
            Rule::Memory => "memory",
            Rule::Execution => "execution",
            Rule::Deadlock => "deadlock",
            Rule::Transparency => "transparency",
        }
    }

    /// What mends a guest's kernel, where one thing does.
    pub fn remedy(self) -> Option<&'static str> {
        Some(match self {
            Rule::Allocation => {
                "raise the register counts in the kernel's descriptor, or align the tuple"
            }
            Rule::PendingLoad => "wait for the load with s_waitcnt first",
            Rule::WaitStates => "put s_nop or other instructions between the two",
            Rule::StaleVccz => "put `s_mov_b64 vcc, vcc` after the write",
            Rule::Deadlock => {
                "look for a lock that a lane of the same wave holds, or for a wait on a workgroup that has no room to start"
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
