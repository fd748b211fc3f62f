//! A WGSL module with its interface, and the indented text that it is written into.

use std::collections::HashMap;

/// What one binding of group 0 holds. Bindings are numbered in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binding {
    /// Uniform words: a zero that the compiler cannot see, then the dynamic sizes.
    Parameters,
    /// The call's scalars, as uniforms of eight bytes each.
    Scalars,
    /// One word of fault bits.
    Faults,
    /// One page of a buffer.
    Storage { writable: bool },
}

/// A module whose entry point is `main`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shader {
    pub wgsl: String,
    pub bindings: Vec<Binding>,
}

/// Statements in nested blocks. An expression bound twice in one block is computed once.
#[derive(Default)]
pub struct Code {
    pub text: String,
    blocks: Vec<HashMap<String, String>>,
    names: usize,
}

impl Code {
    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(std::iter::repeat_n("    ", self.blocks.len()));
        self.text.push_str(line.as_ref());
        self.text.push('\n');
    }

    pub fn open(&mut self, header: impl AsRef<str>) {
        self.line(format!("{} {{", header.as_ref()));
        self.blocks.push(HashMap::new());
    }

    pub fn close(&mut self) {
        self.blocks.pop();
        self.line("}");
    }

    /// A name that starts with `prefix` and is used nowhere else.
    pub fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// A name for `expression`, which must read nothing that changes while the name is in scope.
    pub fn bind(&mut self, prefix: &str, expression: String) -> String {
        if expression.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.') {
            return expression;
        }
        if let Some(name) = self.blocks.iter().find_map(|block| block.get(&expression)) {
            return name.clone();
        }
        let name = self.snapshot(prefix, &expression);
        if let Some(block) = self.blocks.last_mut() {
            block.insert(expression, name.clone());
        }
        name
    }

    /// A name for the value that `expression` has now.
    pub fn snapshot(&mut self, prefix: &str, expression: &str) -> String {
        let name = self.fresh(prefix);
        self.line(format!("let {name} = {expression};"));
        name
    }
}
