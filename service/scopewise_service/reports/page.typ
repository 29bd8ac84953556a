// Lays out the PDF report. `pages.py` defines its input.
#let report = json(bytes(sys.inputs.page))
#let (ink, grey, rule, amber) = ("1c2026", "515861", "787e86", "e69f00").map(rgb)
#let small = text.with(size: 9pt, fill: grey)

#set document(title: report.title + " " + report.exam_id, description: report.standing)
// The font stays Typst's default, Libertinus Serif, which is built in. `pdf.py` measures in it too.
#set text(size: 10pt, fill: ink, lang: "en")
#set par(leading: 0.5em, spacing: 0.7em)
#set block(spacing: 3mm)
#set page(
  paper: "a4",
  margin: (x: 14mm, top: 12mm, bottom: 18mm),
  footer: context small[
    #if report.identity != "" and here().page() > 1 [#report.identity \ ]
    #report.title #report.exam_id, version #report.version. #report.standing.
    #h(1fr) Page #counter(page).display("1 of 1", both: true)
  ],
)
#show heading: set text(size: 10pt)
#show heading: set block(above: 3mm, below: 2mm)
#show heading.where(level: 1): set text(size: 20pt)
#show heading.where(level: 1): set block(below: 3mm)
// A very long word would run off the page, so it gets places at which it may break.
#show regex("[^\\s]{36,}"): word => word.text.clusters().chunks(12).map(array.join).join(box())

#let entries(pairs) = grid(
  columns: (auto, 1fr),
  column-gutter: 3mm,
  row-gutter: 1.6mm,
  ..pairs.map(((label, words)) => (text(fill: grey, label), words)).flatten(),
)

#let notes(title, lines, colour) = if lines != () {
  block(stroke: (left: 1mm + colour), inset: (left: 3mm, y: 0.5mm), {
    heading(level: 2, title)
    list(..lines)
  })
}

// Typst reads no data URL, but an SVG picture may hold one, and its bytes are kept as they are.
#let picture(one, most-height) = layout(room => {
  let size = "width='" + str(one.width) + "' height='" + str(one.height) + "'"
  let svg = "<svg xmlns='http://www.w3.org/2000/svg' " + size + ">"
  svg += "<image " + size + " href='" + one.source + "'/></svg>"
  let width = calc.min(room.width, most-height * one.width / one.height)
  image(bytes(svg), format: "svg", width: width, alt: one.caption)
})

#let pictures(figures, columns, most-height) = grid(
  columns: (1fr,) * columns,
  gutter: 3mm,
  align: center,
  ..figures.map(one => block(breakable: false, stack(
    spacing: 1.5mm,
    picture(one, most-height),
    small(one.caption),
  ))),
)

#grid(
  columns: (1fr, 80mm),
  gutter: 6mm,
  {
    heading(report.title)
    par(text(weight: "bold", fill: rgb("8a4b00"), report.standing))
    entries((("Exam", report.exam_id), ("Received", report.received), ("Recording", report.recording)))
  },
  if report.patient == () {
    rect(width: 100%, height: 25mm, radius: 1.5mm, stroke: (paint: rule, dash: "dashed", thickness: 0.5pt), small[Patient])
  } else {
    rect(width: 100%, radius: 1.5mm, inset: 2mm, stroke: 0.5pt + rule, entries(report.patient))
  },
)

#if report.review != () {
  block(width: 100%, stroke: 1.2pt + ink, inset: 2.5mm, {
    par(text(size: 13pt, weight: "bold", report.review.first()))
    for words in report.review.slice(1) { par(text(size: 11pt, words)) }
    if report.assessment != () {
      heading(level: 2, report.assessment_title)
      entries(report.assessment)
    }
    par(small[Version #report.version of this report. The model's own answer follows, unchanged.])
  })
}

#block(width: 100%, stroke: (y: 1pt + ink), inset: (y: 3mm), text(size: 13pt, weight: "bold", report.conclusion))
#notes("Warnings", report.warnings, amber)
#notes("Not assessed", report.gaps, rule)
#if report.timeline != none { align(center, picture(report.timeline, 90mm)) }

#if report.table != () {
  let (head, ..rows) = report.table
  table(
    columns: (1fr,) + (auto,) * (head.len() - 1),
    align: (column, _) => if column == 0 { left } else { right },
    inset: (x: 2mm, y: 1.3mm),
    stroke: (_, _) => (bottom: 0.5pt + rgb("d5d9de")),
    table.header(..head.map(small)),
    ..rows.flatten(),
  )
}
#if report.footnote != "" { par(small(report.footnote)) }
#if report.figures != () { pictures(report.figures, calc.min(report.figures.len(), 2), 58mm) }

#if report.appendix != () {
  heading(level: 2, report.appendix_title)
  pictures(report.appendix, 4, 40mm)
}

// The signature comes last, and never stands on a page without the caveats.
#block(breakable: false, width: 100%, stroke: (top: 0.5pt + rule), inset: (top: 2.5mm), above: 5mm, {
  set text(size: 9pt)
  entries(report.model)
  par(strong(report.disclaimer))
  v(12mm)
  grid(
    columns: (2fr, 2fr, 1fr),
    column-gutter: 6mm,
    stroke: (top: 0.5pt + ink),
    inset: (top: 1.5mm),
    ..("Name", "Signature", "Date").map(small),
  )
})
