//! Measures what writing and reading a call costs: `write_cost [CALLS]`.

use std::error::Error;

use wavetap_trace::{Call, FunctionId, Reader, Record, Writer};

fn main() -> Result<(), Box<dyn Error>> {
    let calls: u64 = std::env::args()
        .nth(1)
        .map_or(Ok(20_000_000), |text| text.parse())?;
    // Both the durations and the gaps between calls vary at random, by up to `spread` ns.
    for (load, spread, functions) in [("tight loop", 16, 1), ("mixed calls", 4096, 16)] {
        let mut writer = Writer::new(Vec::new());
        let (mut random, mut end) = (1u64, 1 << 50);
        let began = cpu_time()?;
        for correlation in 1..=calls {
            random = random
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            let start = end + 10 + ((random >> 48) & (spread - 1));
            end = start + 30 + ((random >> 36) & (spread - 1));
            let function = FunctionId((random >> 30) as u32 & (functions - 1));
            let call = Call {
                function,
                correlation,
                start,
                end,
                ..Call::default()
            };
            writer.write(std::hint::black_box(&Record::Call(call)))?;
        }
        let trace = writer.finish()?;
        let writing = cpu_time()? - began;
        for record in Reader::new(&trace[..], "memory")? {
            std::hint::black_box(record?);
        }
        let reading = cpu_time()? - began - writing;
        let [write, read, bytes] =
            [writing, reading, trace.len() as u64].map(|total| total as f64 / calls as f64);
        println!("{load}: {write:.1} ns to write, {read:.1} ns to read, {bytes:.2} bytes");
    }
    Ok(())
}

/// The nanoseconds for which this thread has run, which other load on the machine does not add to.
fn cpu_time() -> Result<u64, Box<dyn Error>> {
    let fields = std::fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(fields.split(' ').next().unwrap_or_default().parse()?)
}
