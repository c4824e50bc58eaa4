//! The HTML report, in headless Chromium.

#[allow(dead_code)]
#[path = "../../../analysis/tests/analysis/built.rs"]
mod built;

use serde_json::{Value, json};
use wavetap_analysis::{Options, Profile};
use wavetap_devkit::browser;
use wavetap_report::{Document, page, probes};
use wavetap_trace::{Frame, Label, Note, Reader, Record, Stack};

use self::built::{Built, US};

/// Each would set `window.ran`, add an element or end the data if it were taken for markup.
const HOSTILE: [&str; 5] = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror='window.ran=1'>",
    "<!--<script>",
    "\"'`${window.ran=1}{data}\\&amp;",
    "__proto__",
];

fn render(built: &Built, name: &str) -> String {
    let options = page::options(Options {
        gaps: 3,
        ..Options::default()
    });
    let bytes = built.bytes();
    let profile = Profile::of(|| Reader::new(&bytes[..], "built"), &options).unwrap();
    let mut document = Document::of(name, &profile);
    probes::add_sources(&mut document.probes, |_| {
        Some(format!("first\n\n{}", HOSTILE[0]))
    });
    page::render(&profile, document, "").unwrap()
}

fn ask(page: &str, script: &str) -> Value {
    browser::evaluate(page, &[include_str!("user.js"), script].concat())
}

#[test]
fn tables_sort_and_filter_and_the_timeline_zooms_to_what_ran() {
    let mut built = Built::new();
    built.kernel("long", [0, 0, 4000 * US]);
    for (start, length) in [(8000, 10), (8100, 10), (8200, 10), (8300, 700)] {
        built.kernel("often", [start * US, start * US, (start + length) * US]);
    }
    built.download(2_000_000, [9000 * US, 9000 * US, 10_000 * US]);
    built.call("hipMalloc", 4000 * US, 7900 * US);
    built.range("step", 7950 * US, 8400 * US);
    let script = r##"
        const seen = { kernels: rows("kernels"), gpus: rows("gpus"), ranges: rows("ranges"), copies: rows("copies") };
        seen.sorted = [0, 1].map(() => (press("kernels", "Calls"), names("kernels")));
        search("kernels", "OFT");
        seen.found = names("kernels");
        one("#kernels tr.opens").click();
        seen.histogram = one("#kernels .large path").getAttribute("d").match(/v-[\d.]+/g);
        seen.usage = [0.2, 0.6, 0.95].map((place) => hover("usage", place, 0)[1]);
        seen.painted = [0.15, 0.63].map((place) => isPainted("timeline", place, 0));
        seen.slices = [hover("timeline", 0.2, 0), hover("timeline", 0.6, 0), hover("timeline", 0.6, 2)];
        drag("usage", 0.8, 0.9);
        seen.zoomed = hover("timeline", 0.5, 0);
        press("timeline", "All");
        press("timeline", "+");
        seen.views = [one("#timeline .top .faint").textContent];
        one("#gaps tr.opens").click();
        seen.views.push(one("#timeline .top .faint").textContent);
        return seen;"##;
    let expected = json!({
        "kernels": [
            "long|1|4.00 ms|4.00 ms|4.00 ms|4.00 ms|50%|",
            "often|4|730 µs|183 µs|10.0 µs|700 µs|50%|",
        ],
        "gpus": ["GPU 0 (node 2)|4.73 ms (47%)|1.00 ms (10%)|4.27 ms (43%)|4.27 ms (43%)"],
        "ranges": ["step|1|730 µs|4|0|450 µs|450 µs|450 µs|450 µs|"],
        "copies": ["device to host|1|1.00 ms|2.00 MB|2.00 GB/s"],
        "sorted": [["often", "long"], ["long", "often"]],
        "found": ["often"],
        "histogram": ["v-90", "v-30"],
        "usage": ["Kernels 100%, copies 0%", "Kernels 0%, copies 0%", "Kernels 0%, copies 100%"],
        "painted": [true, false],
        "slices": [["long", "4.00 ms at 0.000000 s"], null, ["hipMalloc", "3.90 ms at 0.004000 s"]],
        "zoomed": ["often", "700 µs at 0.008300 s"],
        "views": ["5.00 ms from 0.002500 s", "6.00 ms from 0.003000 s"],
    });
    assert_eq!(ask(&render(&built, "app"), script), expected);
}

#[test]
fn hostile_names_stay_text() {
    let (mut built, all) = (Built::new(), HOSTILE.concat());
    let names = HOSTILE.into_iter().chain(["a\x1b[2J\u{202e}b\0"]);
    for (index, name) in (0..).zip(names) {
        let (start, end) = (index * 2000 * US, (index * 1900 + 1000) * US);
        built.kernel(name, [start, start, end]).scratch = 64;
        built.call(&format!("{name}()"), start, end);
        built.range(name, start, end);
    }
    for record in &mut built.definitions {
        match record {
            Record::Recording(recording) => recording.host = all.clone(),
            Record::Process(process) => process.command = vec![all.clone()],
            Record::Agent(agent) => agent.product = all.clone(),
            _ => {}
        }
    }
    let (process, text) = (None, all.clone());
    built.definitions.push(Record::Note(Note { process, text }));
    built.definitions.push(Record::Label(Label {
        stream: Some(0),
        name: Some(all.clone()),
        ..Label::default()
    }));
    let script = r##"
        const ranges = names("ranges");
        all("#kernels tr.opens, #ranges tr.opens, #functions tr.opens").forEach((row) => row.click());
        const tip = hover("timeline", 0.23, 0)[0];
        const kernels = all("#kernels code").map((code) => code.textContent);
        const note = one("#notes p:last-child").textContent;
        return { kernels, ranges, tip, note, title: document.title, ran: "ran" in window, images: all("img").length };"##;
    let shown = Vec::from_iter(HOSTILE.into_iter().chain([r"a\u{1b}[2J\u{202e}b\u{0}"]));
    let expected = json!({
        "kernels": shown, "ranges": shown, "tip": HOSTILE[1], "note": all,
        "title": format!("{all} - wavetap"), "ran": false, "images": 0,
    });
    assert_eq!(ask(&render(&built, &all), script), expected);
}

#[test]
fn a_long_trace_gives_a_small_page_whose_drawing_is_bounded_by_its_width() {
    const KERNELS: u64 = 400_000;
    let mut built = Built::new();
    for start in (0..KERNELS).map(|index| index * 10 * US) {
        built.kernel("step", [start, start, start + 7 * US]);
    }
    let page = render(&built, "long");
    assert!(page.len() < 4 << 20, "{}", page.len());
    let script = r##"
        const events = data.lanes[0].slices.filter((_, index) => index % 5 == 3).reduce((a, b) => a + b);
        const pen = CanvasRenderingContext2D.prototype, fillRect = pen.fillRect;
        let drawn = 0;
        pen.fillRect = function (...box) { drawn++, fillRect.apply(this, box); };
        press("timeline", "All");
        return [events, drawn > 500 && drawn < 3000 || drawn, /are merged/.test(one("#timeline p").textContent)];"##;
    assert_eq!(ask(&page, script), json!([KERNELS, true, true]));
}

#[test]
fn the_busiest_of_thousands_of_streams_have_lanes_and_no_event_is_dropped() {
    let mut built = Built::new();
    for stream in 0..3000 {
        let (start, length) = (
            u64::from(stream) * 100,
            if stream % 400 == 1 { 50 } else { 5 },
        );
        built
            .kernel("k", [start, start, start + length])
            .origin
            .stream = stream;
    }
    let script = "return data.lanes.map((lane) => `${lane.label}: ${lane.slices.length / 5}`);";
    let apart = (0..8).map(|index| format!("GPU 0 stream {}: 1", index * 400 + 1));
    let expected = Vec::from_iter(apart.chain(["GPU 0 other streams: 2992".into()]));
    assert_eq!(ask(&render(&built, "streams"), script), json!(expected));
}

#[test]
fn a_slow_start_is_pointed_out_with_the_filter_that_skips_it() {
    let mut built = Built::new();
    for start in [0, 900_000 * US, 950_000 * US] {
        built.kernel("k", [start, start, start + 50_000 * US]);
    }
    let remarks = ask(
        &render(&built, "start"),
        "return all('#findings p').map((p) => p.textContent);",
    );
    let expected = [
        "GPU 0 was idle for 85% of its working time in 1 long gap. If that is start-up, --from 900ms judges what follows.",
        "The trace has no calls, which some of the checks need: record with --runtime-trace.",
    ];
    assert_eq!(remarks, json!(expected));
}

#[test]
fn the_flame_graph_adds_up_by_caller_and_widens_on_a_click() {
    let mut built = Built::new();
    for (id, symbol) in (1..).zip(["main", HOSTILE[0], "step"]) {
        let symbol = symbol.into();
        built.definitions.push(Record::Frame(Frame {
            id,
            symbol,
            ..Frame::default()
        }));
    }
    for (id, frames) in (1..).zip([vec![1, 2], vec![1, 3]]) {
        built.definitions.push(Record::Stack(Stack {
            id,
            frames,
            ..Stack::default()
        }));
    }
    for (name, stack, start, end) in [("a", 1, 0, 250), ("a", 2, 300, 800), ("b", 2, 900, 1150)] {
        built.kernel(name, [0, start, end]).origin.stack = stack;
    }
    let script = r##"
        const boxes = () => all(".flame div").map((box) => `${box.textContent} ${parseInt(box.style.left)}+${parseInt(box.style.width)}`);
        const whole = boxes();
        all(".flame div").find((box) => box.textContent == "step").click();
        return [whole, boxes()].map((list) => list.join(", "));"##;
    let expected = [
        format!(
            "GPU time 0+100, main 0+100, {} 0+25, step 25+75, hipLaunchKernel 0+25, hipLaunchKernel 25+75, a 0+25, a 25+50, b 75+25",
            HOSTILE[0]
        ),
        "GPU time 0+100, main 0+100, step 0+100, hipLaunchKernel 0+100, a 0+66, b 66+33".into(),
    ];
    assert_eq!(ask(&render(&built, "stacks"), script), json!(expected));
}

#[test]
fn a_probed_kernels_source_has_its_counts_and_opens_to_its_instructions() {
    use wavetap_trace::probes::{Instruction, ProbeResult, ProbedKernel, Run};
    let instruction = |(address, text, line): (u64, &str, u32)| Instruction {
        address,
        text: text.into(),
        class: "VALU".into(),
        source: Some((0, line)),
        flops: [1, 0],
        ..Instruction::default()
    };
    let mut built = Built::new();
    built
        .definitions
        .push(Record::ProbedKernel(Box::new(ProbedKernel {
            id: 1,
            name: HOSTILE[1].into(),
            probe: "blocks".into(),
            files: vec![HOSTILE[0].into()],
            instructions: [(0, "v_mul", 1), (4, "v_add", 3), (8, HOSTILE[2], 3)]
                .map(instruction)
                .into(),
            ..ProbedKernel::default()
        })));
    let run = |(address, waves, lanes)| Run {
        address,
        waves,
        lanes,
    };
    built.events.push(Record::ProbeResult(Box::new(ProbeResult {
        kernel: 1,
        runs: [(0, 2, 128), (4, 4, 64)].map(run).into(),
        ..ProbeResult::default()
    })));
    built.kernel("k", [0, 0, 1000]).probed = true;
    let script = r##"
        all("#probe-0 tr.opens")[1].click();
        return [one("#probe-0 h2").textContent, one("#probe-0 th.text").textContent, ...rows("probe-0")];"##;
    let expected = [
        format!("Inside {}", HOSTILE[1]),
        HOSTILE[0].into(),
        "2|20%|100%|128|1|first".into(),
        "||||2|".into(),
        format!("8|80%|25%|128|3|{}", HOSTILE[0]),
        "4|40%|25%|64|0x4|v_add".into(),
        format!("4|40%|25%|64|0x8|{}", HOSTILE[2]),
    ];
    assert_eq!(ask(&render(&built, "probed"), script), json!(expected));
}

#[test]
fn an_empty_trace_says_so() {
    let text = ask(
        &render(&Built::new(), "empty"),
        "return one('header').textContent;",
    );
    assert!(
        text.as_str().unwrap().contains("No events were recorded"),
        "{text}"
    );
}
