// An optional beep while an alarm is unacknowledged or Plantmap has failed. The setting is stored per browser.
(() => {
  const STORAGE_KEY = "plantmap-sound";
  const BEEP_INTERVAL_MS = 4000;
  let audio;
  const isOn = () => localStorage.getItem(STORAGE_KEY) === "on";

  function playBeep() {
    const tone = new OscillatorNode(audio, { frequency: 880 });
    tone.connect(new GainNode(audio, { gain: 0.2 })).connect(audio.destination);
    tone.start();
    tone.stop(audio.currentTime + 0.25);
  }

  function updateSoundButton() {
    if (isOn()) audio ??= new AudioContext();
    // Browsers block audio until the page is clicked, and that state must not be shown as "on".
    const sound = !isOn() ? "off" : audio.state === "running" ? "on" : "blocked";
    const button = document.getElementById("sound");
    if (button) button.textContent = { off: "Sound: off", on: "Sound: on", blocked: "Click to allow sound" }[sound];
    document.documentElement.dataset.sound = sound;
  }

  document.addEventListener("click", async (event) => {
    const isButtonClick = event.target.id === "sound";
    if (isButtonClick) localStorage.setItem(STORAGE_KEY, document.documentElement.dataset.sound === "on" ? "off" : "on");
    updateSoundButton();
    if (!isOn()) return;
    await audio.resume();
    updateSoundButton();
    if (isButtonClick) playBeep();
  });

  setInterval(updateSoundButton, 1000);
  setInterval(() => {
    const isNeeded = document.querySelector("#alarm-count.is-waiting, #shell > [data-silent], #plant-trouble");
    if (isNeeded && isOn() && audio?.state === "running") playBeep();
  }, BEEP_INTERVAL_MS);
})();
