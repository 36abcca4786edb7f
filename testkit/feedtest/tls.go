package feedtest

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
)

// Certificate writes a key and its certificate for 127.0.0.1 to one file in dir, and returns the file
// and a client's configuration that trusts it.
func Certificate(dir string) (file string, client *tls.Config) {
	key := Must(rsa.GenerateKey(rand.Reader, 2048))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "database"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	public := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: Must(x509.MarshalPKCS8PrivateKey(key))})
	file, client = filepath.Join(dir, "server.pem"), &tls.Config{ServerName: "127.0.0.1", RootCAs: x509.NewCertPool()}
	client.RootCAs.AppendCertsFromPEM(public)
	gomega.Expect(os.WriteFile(file, append(private, public...), 0o600)).To(gomega.Succeed())
	return file, client
}
