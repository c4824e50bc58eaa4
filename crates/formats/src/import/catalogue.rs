//! What a foreign trace defines. It is held in memory, within a budget, until the trace has been read.

use std::collections::{BTreeMap, HashMap, HashSet};

use wavetap_trace::*;

use super::error::Problem;
use super::limits;

/// A kernel or code object keeps its id up to here. Exports index arrays by these ids.
const MAX_KEPT_ID: u64 = 1 << 20;
/// Where the numbers begin that stand for queues and streams whose own are addresses.
const FIRST_STAND_IN: u32 = 1_000_000;
/// What a definition is taken to need besides its strings.
const ENTRY_BYTES: usize = 256;

/// An index into the catalogue's kernels. Dispatches carry it until the ids are settled.
pub type KernelIndex = KernelId;

#[derive(Default)]
pub struct Catalogue {
    pub processes: Vec<Process>,
    /// Threads, agents, code objects and labels.
    records: Vec<Record>,
    functions: Vec<Function>,
    function_ids: HashMap<Vec<u8>, FunctionId>,
    kernels: Vec<Kernel>,
    /// By the file's id, what else describes the kernel, and its name.
    described: HashMap<([u64; 7], String), KernelIndex>,
    renamed: HashMap<(KernelIndex, String), KernelIndex>,
    /// The name that the file shows, for each kernel that has not been dispatched yet.
    shown: HashMap<KernelIndex, String>,
    stand_ins: HashMap<u64, u32>,
    used: usize,
}

impl Catalogue {
    /// Counts one definition with these strings against the budget.
    pub fn charge(&mut self, strings: &[&str]) -> Result<(), Problem> {
        if strings.iter().any(|text| text.len() > limits::STRING_BYTES) {
            let size = limits::STRING_BYTES >> 20;
            return Err(limits::exceeded(format!("a name of more than {size} MiB")));
        }
        self.used += ENTRY_BYTES + strings.iter().map(|text| text.len()).sum::<usize>();
        if self.used > limits::DEFINITION_BYTES {
            let size = limits::DEFINITION_BYTES >> 30;
            return Err(limits::exceeded(format!(
                "more than {size} GiB of definitions"
            )));
        }
        Ok(())
    }

    /// A process whose start is not known yet.
    pub fn process(&mut self, pid: u32) -> Result<ProcessKey, Problem> {
        self.charge(&[])?;
        let key = ProcessKey(self.processes.len() as u32);
        self.processes.push(Process {
            key,
            pid,
            parent_pid: 0,
            command: Vec::new(),
            environment: BTreeMap::new(),
            start: u64::MAX,
        });
        Ok(key)
    }

    pub fn process_mut(&mut self, key: ProcessKey) -> &mut Process {
        &mut self.processes[key.0 as usize]
    }

    pub fn command(&mut self, key: ProcessKey, command: Vec<String>) -> Result<(), Problem> {
        self.charge(&[&command.join(" ")])?;
        self.used += command.len() * size_of::<String>();
        self.process_mut(key).command = command;
        Ok(())
    }

    pub fn thread(&mut self, process: ProcessKey, tid: u32, name: &str) -> Result<(), Problem> {
        self.charge(&[name])?;
        let name = name.into();
        self.records
            .push(Record::Thread(Thread { process, tid, name }));
        Ok(())
    }

    pub fn stream_name(
        &mut self,
        process: ProcessKey,
        stream: u32,
        name: &str,
    ) -> Result<(), Problem> {
        self.charge(&[name])?;
        self.records.push(Record::Label(Label {
            process,
            stream: Some(stream),
            name: Some(name.into()),
            ..Label::default()
        }));
        Ok(())
    }

    pub fn agent(&mut self, agent: Agent) -> Result<(), Problem> {
        let mut strings = vec![&*agent.name, &agent.vendor, &agent.product, &agent.model];
        strings.extend(agent.properties.keys().map(String::as_str));
        self.charge(&[&strings.concat()])?;
        self.used += agent.properties.len() * 2 * size_of::<String>();
        self.records.push(Record::Agent(agent));
        Ok(())
    }

    /// `id` replaces the object's own.
    pub fn code_object(&mut self, id: u64, object: CodeObject) -> Result<(), Problem> {
        self.charge(&[&object.uri])?;
        if id > MAX_KEPT_ID {
            return Err(limits::exceeded(format!(
                "a code object numbered above {MAX_KEPT_ID}"
            )));
        }
        let id = id as u32;
        self.records
            .push(Record::CodeObject(CodeObject { id, ..object }));
        Ok(())
    }

    /// A function has one id for each set of parameters that its calls show.
    pub fn function(
        &mut self,
        domain: &str,
        name: &str,
        parameters: &[Parameter],
    ) -> Result<FunctionId, Problem> {
        let mut key = [domain, name].join("\0").into_bytes();
        for parameter in parameters {
            key.extend([0xff, parameter.format as u8, parameter.count as u8]);
            key.extend(
                parameter
                    .name
                    .bytes()
                    .chain([0xff])
                    .chain(parameter.c_type.bytes()),
            );
        }
        if let Some(&id) = self.function_ids.get(&key) {
            return Ok(id);
        }
        self.used += key.len() * 2 + size_of_val(parameters);
        self.charge(&[name])?;
        let id = FunctionId(self.functions.len() as u32);
        self.function_ids.insert(key, id);
        self.functions.push(Function {
            id,
            domain: domain.into(),
            name: name.into(),
            parameters: parameters.into(),
        });
        Ok(id)
    }

    /// Adds a kernel with the file's `id` for it, and the name that the file shows, if any.
    pub fn kernel(
        &mut self,
        id: u64,
        mut kernel: Kernel,
        shown: String,
    ) -> Result<KernelIndex, Problem> {
        self.charge(&[&kernel.symbol, &shown])?;
        let index = KernelId(self.kernels.len() as u32);
        kernel.id = KernelId(if id <= MAX_KEPT_ID { id as u32 } else { 0 });
        if u64::from(kernel.code_object) > MAX_KEPT_ID {
            kernel.code_object = 0;
        }
        self.kernels.push(kernel);
        if !shown.is_empty() {
            self.shown.insert(index, shown);
        }
        Ok(index)
    }

    /// For formats that describe the kernel anew with each dispatch, by its shown name as `symbol`.
    pub fn described_kernel(
        &mut self,
        id: u64,
        mut kernel: Kernel,
    ) -> Result<KernelIndex, Problem> {
        let numbers = [
            id,
            kernel.process.0.into(),
            kernel.vector_registers.into(),
            kernel.accumulation_registers.into(),
            kernel.scalar_registers.into(),
            kernel.static_lds.into(),
            kernel.address,
        ];
        let key = (numbers, std::mem::take(&mut kernel.symbol));
        if let Some(&index) = self.described.get(&key) {
            return Ok(index);
        }
        kernel.symbol.clone_from(&key.1);
        // Its name would otherwise lose the ending.
        kernel.rename = key.1.ends_with(".kd").then(|| key.1.clone());
        self.charge(&[&key.1])?;
        let index = self.kernel(id, kernel, String::new())?;
        self.described.insert(key, index);
        Ok(index)
    }

    /// For a dispatch of a kernel that the file does not define.
    pub fn unknown_kernel(&mut self, process: ProcessKey, id: u64) -> Result<KernelIndex, Problem> {
        let symbol = format!("<unknown kernel {id}>");
        self.described_kernel(
            id,
            Kernel {
                process,
                symbol,
                ..Kernel::default()
            },
        )
    }

    /// The same kernel under another name.
    pub fn renamed_kernel(
        &mut self,
        index: KernelIndex,
        name: &str,
    ) -> Result<KernelIndex, Problem> {
        let own = self
            .shown
            .get(&index)
            .or(self.kernels[index.0 as usize].rename.as_ref());
        if own.is_some_and(|own| own == name) {
            return Ok(index);
        }
        let key = (index, name.to_owned());
        if let Some(&renamed) = self.renamed.get(&key) {
            return Ok(renamed);
        }
        let kernel = Kernel {
            rename: Some(name.into()),
            ..self.kernels[index.0 as usize].clone()
        };
        self.charge(&[name, name])?;
        let renamed = self.kernel(0, kernel, String::new())?;
        self.renamed.insert(key, renamed);
        Ok(renamed)
    }

    /// Makes sure that a kernel which ran has the name that the file shows, even where our
    /// demangler would spell it differently.
    pub fn note_dispatch(&mut self, index: KernelIndex) {
        let kernel = &mut self.kernels[index.0 as usize];
        if let Some(shown) = self.shown.remove(&index) {
            kernel.rename = (shown != kernel.name()).then_some(shown);
        }
    }

    /// The number of a queue, stream or graph. Early versions of rocprofv3 gave addresses.
    pub fn handle(&mut self, handle: u64) -> Result<u32, Problem> {
        if let Ok(small) = handle.try_into() {
            return Ok(small);
        }
        if !self.stand_ins.contains_key(&handle) {
            self.charge(&[])?;
        }
        let next = FIRST_STAND_IN + self.stand_ins.len() as u32;
        Ok(*self.stand_ins.entry(handle).or_insert(next))
    }

    pub fn domains(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().map(|function| &*function.domain)
    }

    /// Every definition, and the id of the kernel at each index. The first kernel with one of the
    /// file's ids keeps it, and the others get new ones.
    pub fn finish(mut self) -> (impl Iterator<Item = Record>, Vec<KernelId>) {
        let mut highest = vec![0; self.processes.len()];
        for kernel in &self.kernels {
            let highest = &mut highest[kernel.process.0 as usize];
            *highest = kernel.id.0.max(*highest);
        }
        let mut taken = HashSet::new();
        for kernel in &mut self.kernels {
            if kernel.id.0 == 0 || !taken.insert((kernel.process, kernel.id)) {
                let highest = &mut highest[kernel.process.0 as usize];
                *highest += 1;
                kernel.id = KernelId(*highest);
            }
        }
        let ids = self.kernels.iter().map(|kernel| kernel.id).collect();
        let records = (self.processes.into_iter().map(Record::Process))
            .chain(self.records)
            .chain(self.functions.into_iter().map(Record::Function))
            .chain(self.kernels.into_iter().map(Record::Kernel));
        (records, ids)
    }
}
