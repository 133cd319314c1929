//! Records in files: the gate's own, production logs, and other tools' results.

pub mod import;
pub mod jsonl;
pub mod log;
pub mod runs;
pub mod setup;
pub mod simulated;
pub mod traces;

/// What logs and traces call the steps that are no model calls, although they may sum the tokens of those within them.
const OTHER_KINDS: [&str; 16] = [
    "span",
    "event",
    "agent",
    "tool",
    "chain",
    "retriever",
    "reranker",
    "evaluator",
    "guardrail",
    "workflow",
    "task",
    "execute_tool",
    "invoke_agent",
    "invoke_workflow",
    "create_agent",
    "retrieval",
];
