// The look of REPORT.pdf. Pandoc's Typst for the report follows these lines.
#let accent = rgb("#0b4f7a")
#let horizontalrule = line(length: 100%, stroke: 0.5pt + gray)
#let divider() = horizontalrule
#let contents() = block(above: 2.5em, {
  text(size: 13pt, weight: "bold", fill: accent)[Contents]
  v(0.2em)
  show outline.entry: it => block(above: 0.95em, link(it.element.location(), it.inner()))
  outline(title: none, target: heading.where(level: 2))
})

#set page(paper: "a4", margin: (x: 1.75cm, y: 1.9cm), numbering: "1")
#set text(font: ("Libertinus Serif", "DejaVu Sans"), size: 10.5pt, lang: "en")
#set par(justify: true, leading: 0.58em, spacing: 0.95em)
#show raw: set text(size: 0.95em)
#show link: set text(fill: accent)

#show heading: set text(fill: accent, hyphenate: false)
#show heading: set par(justify: false)
#show heading.where(level: 1): it => {
  set document(title: it.body)
  block(inset: (top: 3.5cm), below: 1.1em, text(size: 25pt, it.body))
}
#show heading.where(level: 2): set text(size: 14pt)
#show heading.where(level: 2): set block(above: 1.9em, below: 0.9em)
#show heading.where(level: 3): set text(size: 11.5pt)
#show quote.where(block: true): set block(spacing: 0.7em)
#show quote.where(block: true): it => block(
  width: 100%, inset: 6pt, spacing: 0.7em, sticky: true, fill: rgb("#fdf3e1"), stroke: (left: 2pt + rgb("#e69f00")), it.body,
)

#set figure(numbering: none, gap: 0.5em)
#show figure: set block(above: 1.2em, below: 1.3em)
#show figure.caption: it => block(width: 100%, sticky: it.kind == table, align(left, text(size: 9pt, it.body)))
#show figure.where(kind: table): set figure.caption(position: top)
// A table stays in one piece unless it is long.
#show figure.where(kind: table): set block(breakable: true)
#show figure.where(kind: table): it => context block(
  width: 100%, breakable: measure(it, width: 17.5cm).height > 9cm, it,
)

#set table(
  inset: (x: 4pt, y: 3.6pt),
  stroke: (_, y) => (bottom: if y == 0 { 0.7pt + accent } else { 0.3pt + luma(205) }),
)
#show table: set text(size: 9pt, hyphenate: false)
#show table: set par(justify: false)
// A long file name may break anywhere, rather than run into the next column.
#show table: it => {
  show regex("\\S{6,}(_|\\.[A-Za-z])\\S{2,}"): name => name.text.clusters().join(box())
  it
}
#show table.cell.where(y: 0): set text(weight: "bold")

