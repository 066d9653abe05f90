"""What the tests of the training module do as its user."""

from slicer_modules.helpers import wait_until


def add_pair(trainer, cbct, ct):
    trainer.ui.cbct.setCurrentNode(cbct)
    trainer.ui.ct.setCurrentNode(ct)
    trainer.ui.addPairButton.click()


def column(trainer, name):
    table = trainer.ui.pairsTable
    index = [table.horizontalHeaderItem(i).text() for i in range(table.columnCount)].index(name)
    return [table.item(row, index).text() for row in range(table.rowCount)]


def finish(panel):
    """Wait for the panel's work to end, and return its error."""
    wait_until(lambda: not panel.status.busy)
    return panel.status.ui.errorLabel.text


def reopened(app, trainer):
    """The module in a Slicer that has been closed without saving the scene, and started again."""
    app.aboutToQuit.emit()
    app.close_module(trainer)
    app.reset(app.temporaryPath)
    return app.open_module("EPC3DDiffTraining")
