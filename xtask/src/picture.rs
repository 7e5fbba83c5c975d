//! The README's picture: the live view of the storm demo, captured from a terminal and drawn as SVG.

use std::fmt::Write;

use anyhow::Result;
use vt100::Color;
use xshell::Shell;

use crate::host;
use crate::tmux::Tmux;

const PICTURE: &str = "docs/top.svg";
const SIZE: (u16, u16) = (110, 30);
const CELL: (u32, u32) = (9, 19);
const PAPER: &str = "#14161b";
const INK: &str = "#e3e5e8";

pub fn make(shell: &Shell) -> Result<()> {
    host::require(shell, &[("tmux", "tmux")])?;
    let command =
        format!("{} {} demo storm --top", host::sudo().unwrap_or_default(), host::build_release(shell)?.display());
    let tmux = Tmux::start(shell, SIZE, &command)?;
    tmux.run(&["send-keys", "1"])?;
    tmux.wait_for("goodput has been 0 for 1")?;
    std::thread::sleep(std::time::Duration::from_secs(5));
    shell.write_file(PICTURE, capture(&tmux)?)?;
    // The other screens are for looking over.
    let folder = host::target_folder(shell)?.join("pictures");
    for (name, key) in [("incidents", "0"), ("episodes", "2"), ("episode", "Enter"), ("targets", "3"), ("help", "?")] {
        tmux.run(&["send-keys", key])?;
        std::thread::sleep(std::time::Duration::from_millis(500));
        shell.write_file(folder.join(format!("{name}.svg")), capture(&tmux)?)?;
    }
    Ok(())
}

fn capture(tmux: &Tmux) -> Result<String> {
    let mut terminal = vt100::Parser::new(SIZE.1.try_into()?, SIZE.0.try_into()?, 0);
    terminal.process(tmux.run(&["capture-pane", "-peN"])?.replace('\n', "\r\n").as_bytes());
    draw(terminal.screen())
}

/// Of xterm's 256, the view uses only the cube and the greys.
fn colour(colour: Color) -> String {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    match colour {
        Color::Idx(grey @ 232..) => format!("#{0:02x}{0:02x}{0:02x}", 8 + 10 * (grey - 232)),
        Color::Idx(cube @ 16..) => {
            format!("#{:02x}{:02x}{:02x}", level((cube - 16) / 36), level((cube - 16) / 6 % 6), level((cube - 16) % 6))
        }
        _ => INK.to_owned(),
    }
}

/// Each run of like cells is stretched to its place, and blocks are rectangles, so that the font does not matter.
fn draw(screen: &vt100::Screen) -> Result<String> {
    let (rows, columns) = (SIZE.1, SIZE.0);
    let (width, height) = (u32::from(columns + 2) * CELL.0, u32::from(rows + 1) * CELL.1);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-family="DejaVu Sans Mono,Menlo,monospace" font-size="15" xml:space="preserve">
<rect width="{width}" height="{height}" rx="6" fill="{PAPER}"/>
"#
    );
    let shade = |cell: &vt100::Cell| {
        ["░", "▓", "█"].iter().position(|block| *block == cell.contents()).map(|at| [0.4, 0.8, 1.0][at])
    };
    let look = |cell: &vt100::Cell| {
        (cell.fgcolor(), cell.bold(), cell.inverse(), shade(cell), cell.contents().trim().is_empty())
    };
    for row in 0..rows {
        let cells: Vec<_> = (0..columns).filter_map(|column| screen.cell(row, column)).collect();
        let (mut x, y) = (CELL.0, u32::from(row) * CELL.1 + CELL.1 / 2);
        for run in cells.chunk_by(|a, b| look(a) == look(b)) {
            let ((ink, is_bold, is_inverse, shade, is_blank), length) = (look(run[0]), run.len() as u32 * CELL.0);
            if is_inverse || shade.is_some() {
                let (fill, opacity) = (colour(ink), shade.unwrap_or(1.0));
                writeln!(
                    svg,
                    r#"<rect x="{x}" y="{y}" width="{length}" height="{}" fill="{fill}" opacity="{opacity}" shape-rendering="crispEdges"/>"#,
                    CELL.1
                )?;
            }
            if !is_blank && shade.is_none() {
                let text = run
                    .iter()
                    .map(|cell| cell.contents())
                    .collect::<String>()
                    .replace('&', "&amp;")
                    .replace('<', "&lt;");
                let (fill, weight) =
                    (if is_inverse { PAPER.to_owned() } else { colour(ink) }, if is_bold { 700 } else { 400 });
                writeln!(
                    svg,
                    r#"<text x="{x}" y="{}" textLength="{length}" fill="{fill}" font-weight="{weight}">{text}</text>"#,
                    y + 14
                )?;
            }
            x += length;
        }
    }
    Ok(svg + "</svg>\n")
}
