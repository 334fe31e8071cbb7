package main

import (
	"bytes"
	_ "embed"
	"html/template"
	"math"
)

//go:embed chart.svg.tmpl
var chartSource string

var chartTemplate = template.Must(template.New("chart").Parse(chartSource))

// The axis is logarithmic, so that half and twice the speed get bars of one length.
const (
	parityX, doublingWidth = 560, 80
	slowest, fastest       = 0.35, 4
	firstRowY, rowHeight   = 92, 22
)

type chart struct {
	Heading string
	Height  int
	Ticks   []tick
	Bars    []bar
}

type tick struct {
	Speed float64
	X     int
}

type bar struct {
	Title, Peer string
	Speed       float64
	X, Y, Width int
	OffScale    bool
}

func axis(speed float64) int {
	return parityX + int(math.Round(doublingWidth*math.Log2(min(max(speed, slowest), fastest))))
}

// draw charts each load's speed against its peer.
func draw(r *report) ([]byte, error) {
	c := chart{Heading: r.Heading(), Height: firstRowY}
	for _, speed := range []float64{0.5, 1, 2, 4} {
		c.Ticks = append(c.Ticks, tick{speed, axis(speed)})
	}
	for _, l := range r.Loads {
		if len(l.Sides) < 2 || l.Sides[0].Rate == 0 {
			continue
		}
		peer := l.Sides[len(l.Sides)-2]
		from, to := min(parityX, axis(peer.Speed)), max(parityX, axis(peer.Speed))
		c.Bars = append(c.Bars, bar{
			Title: l.Title, Peer: peer.Name, Speed: peer.Speed,
			X: from, Y: c.Height, Width: max(1, to-from), OffScale: peer.Speed < slowest || peer.Speed > fastest,
		})
		c.Height += rowHeight
	}
	var svg bytes.Buffer
	err := chartTemplate.Execute(&svg, c)
	return svg.Bytes(), err
}
