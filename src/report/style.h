#pragma once

namespace burnish {

// --c is the colour of a line, a mark or a verdict.
inline constexpr char kReportStyle[] = R"css(
:root { color-scheme: light dark; --page: #faf9f7; --card: #fff; --ink: #1f1d1a; --soft: #6b665e;
  --rule: #e7e3dc; --good: #1a7f4b; --unsure: #b57600; --bad: #c4322b; --c0: #2f6db5; --c1: #c8601a;
  --c2: #1d8f73; --c3: #9552b8; --c4: #cc3f6b; --c5: #94830f; --c6: #2a9bc0; --c7: #77716a;
  --mono: ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace }
@media (prefers-color-scheme: dark) {
  :root { --page: #161514; --card: #1f1e1c; --ink: #ece9e3; --soft: #a39d93; --rule: #35332f;
    --good: #55c48a; --unsure: #e5b04a; --bad: #f27b72; --c0: #6fa8ec; --c1: #f0975a; --c2: #4fc7a8;
    --c3: #c392e0; --c4: #f07fa2; --c5: #cfc04e; --c6: #6dd0ee; --c7: #aaa49b } }
.c0 { --c: var(--c0) } .c1 { --c: var(--c1) } .c2 { --c: var(--c2) } .c3 { --c: var(--c3) }
.c4 { --c: var(--c4) } .c5 { --c: var(--c5) } .c6 { --c: var(--c6) } .c7 { --c: var(--c7) }
.good { --c: var(--good) } .unsure { --c: var(--unsure) } .bad { --c: var(--bad) }

* { box-sizing: border-box; margin: 0 }
body { max-width: 1160px; margin: auto; padding: 32px clamp(14px, 4vw, 40px) 64px; background: var(--page);
  color: var(--ink); font: 15px/1.5 system-ui, -apple-system, "Segoe UI", Roboto, sans-serif;
  overflow-wrap: anywhere; -webkit-text-size-adjust: 100% }
header { margin-bottom: 20px }
h1 { margin: 10px 0 6px; font-size: clamp(26px, 5vw, 36px); line-height: 1.2; letter-spacing: -.02em }
h2 { margin: 36px 0 12px; font-size: 19px }
h3 { margin: 18px 0 8px; font-size: 15px }
b, h1, h2, h3 { font-weight: 600 }
small, dt, .brand, .facts, .aside, .legend, .gaps, .parts { color: var(--soft); font-size: 13px;
  font-weight: 400 }
samp { font: 13px/1.55 var(--mono); white-space: pre-wrap; unicode-bidi: plaintext }
.brand b { margin-right: 6px; color: var(--c1); letter-spacing: .08em; text-transform: uppercase }
.lead { font-size: 17px }
.aside { margin-bottom: 12px }
.facts, .legend, .parts { display: flex; flex-wrap: wrap; gap: 2px 18px }
.facts { margin: 8px 0 }
.facts bdi, dt b { color: var(--ink) }
.verdict::before { content: ""; display: inline-block; width: .5em; height: .5em; margin-right: .4em;
  border-radius: 50%; background: var(--c); vertical-align: .1em }

.card, figure, .tiles > div, .config, .notice, details { padding: 14px 16px; border: 1px solid var(--rule);
  border-radius: 8px; background: var(--card) }
.card, .notice, details, .tiles { margin-bottom: 12px }
.notice { padding: 9px 16px; border-left: 4px solid var(--c, var(--soft)); white-space: pre-wrap }
.notice b { margin-right: 4px; color: var(--c, var(--soft)) }
.tiles { display: flex; flex-wrap: wrap; gap: 12px }
.tiles > div { flex: 1 1 auto; min-width: 130px }
.tiles .value { font-size: 20px }
.value { display: block; white-space: nowrap }
.value span { color: var(--soft) }

.charts { display: grid; gap: 12px }
.charts.large { grid-template-columns: repeat(auto-fit, minmax(min(100%, 400px), 1fr)); --height: 220px }
.charts.small { grid-template-columns: repeat(auto-fill, minmax(min(100%, 290px), 1fr)); --height: 130px }
.plot { padding: 16px 10px 26px 46px }
.plot > svg { display: block; width: 100%; height: var(--height) }
.plot svg { overflow: visible }
.plot line { stroke: var(--rule); shape-rendering: crispEdges }
.plot text { fill: var(--soft); font-size: 11.5px; text-anchor: middle }
.plot .y { text-anchor: end; dominant-baseline: central }
path { fill: none; stroke: var(--c); stroke-width: 2; stroke-linecap: round; stroke-linejoin: round;
  vector-effect: non-scaling-stroke }
path.faint { stroke-width: 1; opacity: .45 }
path.dots { stroke-width: 7 }
.dashed .line { stroke-dasharray: 5 5 }
.key i { display: inline-block; width: 14px; margin-right: 6px; border-top: 4px solid var(--c);
  vertical-align: .2em }
.key .dashed { border-top-style: dotted }

dl.card { display: grid; grid-template-columns: 100px minmax(0, 1fr); gap: 6px 12px; align-items: baseline }
dl.card samp { display: block; max-height: 15.5em; overflow-y: auto }
dd.before { color: var(--soft) }
dt.after { color: var(--ink); font-weight: 600 }
dd.after { margin-left: -11px; padding-left: 8px; border-left: 3px solid var(--c1) }

table { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 5px 0; font-weight: 400; text-align: left; vertical-align: baseline }
tr + tr, .wide tbody tr { border-top: 1px solid var(--rule) }
.plan { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 260px), 1fr));
  gap: 16px 48px; align-items: start }
.plan td { text-align: right }
.bar { display: block; width: 100%; height: 18px; margin: 7px 0; border-radius: 4px }
.bar rect { fill: var(--c) }
.wide { padding: 6px 16px; overflow-x: auto; overflow-wrap: normal }
.wide th, .wide td { padding: 7px 16px 7px 0 }
.wide thead th { color: var(--soft); font-size: 13px }
.wide th, .wide small { white-space: nowrap }
.wide small { display: block }
.wide .verdict::before { margin: 0 10px 0 4px }
.cell { color: var(--c); font-weight: 600 }
.config { columns: 2 380px; column-gap: 48px }
.config div { display: flex; flex-wrap: wrap; justify-content: space-between; gap: 0 16px; padding: 3px 0;
  border-bottom: 1px solid var(--rule); break-inside: avoid }
.config dt { font-family: var(--mono) }
summary { cursor: pointer }
details[open] summary { margin-bottom: 10px }
details h2 { margin-top: 22px; font-size: 16px }
@media (max-width: 560px) {
  .wide th { min-width: 9.5em; overflow-wrap: anywhere }
  .wide th, .wide th small { white-space: normal }
  dl.card { display: block }
  dl.card dd + dt { margin-top: 8px } }
)css";

}  // namespace burnish
