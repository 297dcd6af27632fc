package sim

import "time"

func (m *nemesis) jumpClock() {
	n := m.anyNode()
	if m.onlyMinorityClocks && (n != m.victim || m.Founders == 1) {
		return
	}
	skew := time.Duration(pick(m.dice, -1, 1)) * pick(m.dice, 500*time.Millisecond, time.Minute, 48*time.Hour)
	n.clockSkew.Store(int64(skew))
	m.undoLater("clock of "+n.name+" off by "+skew.String(), func() { n.clockSkew.Store(0) })
}
