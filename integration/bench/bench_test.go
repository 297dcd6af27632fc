package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestReadingBackCatchesEveryKindOfDamage(t *testing.T) {
	l := load{writers: 3, logs: 1, size: smallRecord}
	f := file{path: filepath.Join(t.TempDir(), "log")}
	cluster.Must(t, f.create())
	result, err := l.run([]log{f}, forRecords(5))
	cluster.Must(t, err)
	cluster.Must(t, l.check([]log{f}, result.written))
	good, err := os.ReadFile(f.path)
	cluster.Must(t, err)
	first, rest := good[:l.size], good[l.size:]
	for name, damaged := range map[string][]byte{
		"lost first": rest,
		"lost last":  good[:len(good)-l.size],
		"torn":       good[:len(good)-1],
		"duplicated": slices.Concat(first, good),
		"reordered":  slices.Concat(rest, first),
		"altered":    slices.Concat(good[:len(good)-1], []byte{^good[len(good)-1]}),
	} {
		cluster.Must(t, os.WriteFile(f.path, damaged, 0o644))
		if l.check([]log{f}, result.written) == nil {
			t.Errorf("a log with a record %s passed", name)
		}
	}
}

func resultOf(m metric, values ...float64) *result {
	r := &result{}
	for _, value := range values {
		r.Samples = append(r.Samples, sample{Values: map[metric]float64{m: value}})
	}
	return r
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		target target
		want   verdict
	}{
		{beats("tlogfs", "nats", recordRate, 2), verdict{measured: true, met: true, value: 2}},
		{beats("tlogfs", "nats", recordRate, 2.5), verdict{measured: true, value: 2}},
		{beats("tlogfs", "nats", tailLatency, 1), verdict{measured: true, value: 0.5}},
		{beats("tlogfs", "kafka", recordRate, 1), verdict{}},
		{atMost(tailLatency, 20), verdict{measured: true, met: true, value: 20}},
		{atMost(tailLatency, 19), verdict{measured: true, value: 20}},
	} {
		measured := rowResults{"tlogfs": resultOf(c.target.metric, 90, 1, 20), "nats": resultOf(c.target.metric, 8, 12)}
		if got := c.target.judge(measured); got != c.want {
			t.Errorf("%+v gave %+v, want %+v", c.target, got, c.want)
		}
	}
}

func TestARatioSpreadsOverTheRoundsThatWereTakenTogether(t *testing.T) {
	measured := rowResults{"tlogfs": resultOf(tailLatency, 1, 4, 2), "nats": resultOf(tailLatency, 3, 6, 5)}
	const want = "2.50× (1.50–3.00)"
	if got := beats("tlogfs", "nats", tailLatency, 2).judge(measured).ratioText(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestResultsAccumulateIntoThePage(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "results.json")
	page := filepath.Join(dir, "page.md")
	later := resultOf(recordRate, 4000, 4100, 3900)
	later.Run = time.Now()
	for _, measured := range []rowResults{{"tlogfs": resultOf(recordRate, 1), "nats": resultOf(recordRate, 2001)}, {"tlogfs": later}} {
		saved, err := loadResults(path)
		cluster.Must(t, err)
		saved.merge("1", measured, nil)
		cluster.Must(t, saved.save(path))
	}
	saved, err := loadResults(path)
	cluster.Must(t, err)
	cluster.Must(t, os.WriteFile(page, []byte("intro\n"+beginMarker+"\nstale\n"+endMarker+"\noutro\n"), 0o644))
	cluster.Must(t, writeDocs(page, saved))
	text, err := os.ReadFile(page)
	cluster.Must(t, err)
	for _, want := range []string{"intro\n", "outro\n", "4,000 (3,900–4,100)", "| 1.99× | **missed**, in separate runs |"} {
		if !strings.Contains(string(text), want) || strings.Contains(string(text), "stale") {
			t.Fatalf("want %q and nothing stale in:\n%s", want, text)
		}
	}
	svg, err := os.ReadFile(filepath.Join(dir, chartName))
	cluster.Must(t, err)
	var parsed struct {
		Labels []string `xml:"text"`
	}
	cluster.Must(t, xml.Unmarshal(svg, &parsed))
	if !slices.Contains(parsed.Labels, "1.99×") {
		t.Errorf("the chart has the labels %q", parsed.Labels)
	}

	cluster.Must(t, os.WriteFile(path, []byte(`{"version": 2}`), 0o644))
	if _, err := loadResults(path); err == nil {
		t.Error("an unknown version was read")
	}
}

func TestSelectRows(t *testing.T) {
	rows, err := selectRows([]string{"1", "4", "11"}, []string{"tlogfs-leader", "redis"})
	cluster.Must(t, err)
	if len(rows) != 2 || len(rows[1].contenders) != 1 || !slices.Equal(systemsOf(rows), []string{"redis", "tlogfs"}) {
		t.Errorf("selected %v", rows)
	}
	for _, bad := range [][2]string{{"99", "all"}, {"1", "pulsar"}, {"1", "kafka"}} {
		if _, err := selectRows(bad[:1], bad[1:]); err == nil {
			t.Errorf("row %s with system %s was accepted", bad[0], bad[1])
		}
	}
}

func TestSegmentWatchCountsEachFileOnce(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"a" + segmentSuffix, "b" + segmentSuffix, "c" + segmentSuffix, "other"} {
		cluster.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("x"), 0o644))
	}
	watch, err := watchSegments(dir)
	cluster.Must(t, err)
	defer watch.Close()
	for _, name := range []string{"a" + segmentSuffix, "b" + segmentSuffix, "a" + segmentSuffix, "other"} {
		_, err := os.ReadFile(filepath.Join(dir, name))
		cluster.Must(t, err)
	}
	for _, want := range []int{2, 0} {
		if got, err := watch.touched(); got != want || err != nil || watch.segments != 3 {
			t.Errorf("touched %d of %d segments (%v), want %d of 3", got, watch.segments, err, want)
		}
	}
}
