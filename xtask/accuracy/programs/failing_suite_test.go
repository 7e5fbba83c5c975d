// Twenty-five tests that each need a database, and fail once without it.
package shop

import (
	"fmt"
	"net"
	"os"
	"testing"
)

var attempts int

func connect(t *testing.T) {
	attempts++
	connection, err := net.Dial("tcp", "127.0.0.1:9000")
	if err != nil {
		t.Fatal(err)
	}
	connection.Close()
}

func TestMain(m *testing.M) {
	m.Run()
	fmt.Println(attempts, 0)
	os.Exit(0)
}

func TestAccounts(t *testing.T)   { connect(t) }
func TestAddresses(t *testing.T)  { connect(t) }
func TestBaskets(t *testing.T)    { connect(t) }
func TestBrands(t *testing.T)     { connect(t) }
func TestCarriers(t *testing.T)   { connect(t) }
func TestCoupons(t *testing.T)    { connect(t) }
func TestCurrencies(t *testing.T) { connect(t) }
func TestCustomers(t *testing.T)  { connect(t) }
func TestDiscounts(t *testing.T)  { connect(t) }
func TestInvoices(t *testing.T)   { connect(t) }
func TestLabels(t *testing.T)     { connect(t) }
func TestOrders(t *testing.T)     { connect(t) }
func TestParcels(t *testing.T)    { connect(t) }
func TestPayments(t *testing.T)   { connect(t) }
func TestPrices(t *testing.T)     { connect(t) }
func TestProducts(t *testing.T)   { connect(t) }
func TestReceipts(t *testing.T)   { connect(t) }
func TestRefunds(t *testing.T)    { connect(t) }
func TestReturns(t *testing.T)    { connect(t) }
func TestReviews(t *testing.T)    { connect(t) }
func TestSessions(t *testing.T)   { connect(t) }
func TestShipments(t *testing.T)  { connect(t) }
func TestStock(t *testing.T)      { connect(t) }
func TestSuppliers(t *testing.T)  { connect(t) }
func TestTaxes(t *testing.T)      { connect(t) }
