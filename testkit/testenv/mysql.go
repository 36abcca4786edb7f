package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// MySQL is one mysqld process, which stands in for a MariaDB. Its user root has no password.
type MySQL struct {
	daemon
	binary string
}

// StartMySQL starts an empty server from the given mysqld. The args are its own.
func StartMySQL(binary string, args ...string) (*MySQL, error) {
	m := &MySQL{binary: binary}
	err := m.reserve("mysql")
	if err == nil {
		err = m.prepare(m.command("--initialize-insecure"))
	}
	if err == nil {
		err = m.Restart(args...)
	}
	if err != nil {
		m.Stop()
		return nil, err
	}
	return m, nil
}

func (m *MySQL) command(args ...string) *exec.Cmd {
	common := []string{"--no-defaults", "--datadir=" + m.dataDir(), "--tmpdir=" + m.dir, "--innodb-flush-log-at-trx-commit=2"}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	return exec.Command(m.binary, append(common, args...)...)
}

// Restart crashes the server and brings it back on its port, with its data and only these args.
// As on MariaDB, there is no binary log unless they ask for one.
func (m *MySQL) Restart(args ...string) error {
	m.kill()
	own := []string{"--bind-address=" + loopback, "--port=" + m.port.number, "--socket=" + filepath.Join(m.dir, "socket"), "--mysqlx=OFF", "--skip-log-bin"}
	return m.launch(m.command(slices.Concat(own, args)...), "ready for connections")
}

func (m *MySQL) kill() {
	if m.process != nil {
		m.process.Kill()
	}
}

// Stop ends the server for good and removes its files. It may be called twice.
func (m *MySQL) Stop() {
	m.kill()
	m.release()
}
