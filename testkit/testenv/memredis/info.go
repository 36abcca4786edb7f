package memredis

import (
	"fmt"

	"github.com/alicebob/miniredis/v2/server"
)

// RefuseInfo makes every master refuse INFO from now on, as a strict ACL does.
func (d *Deployment) RefuseInfo() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.infoRefused = true
}

// writeInfo answers INFO replication.
func (m *master) writeInfo(out *server.Peer) {
	out.WriteBulk(fmt.Sprintf("# Replication\r\nrole:master\r\nconnected_slaves:0\r\nmaster_replid:%08x%032x\r\nmaster_replid2:%040x\r\n", m.life*0x9e3779b1, m.life, 0))
}
