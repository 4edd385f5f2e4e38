// Browsers offer the clipboard only over HTTPS and on localhost. Elsewhere a click selects the key.
const copy = document.getElementById("copy");
if (copy && navigator.clipboard) {
  copy.hidden = false;
  copy.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById("secret").textContent);
    copy.textContent = "Copied";
  });
}
